"""Which record counts."""

import pytest

from oarlock.workers.progress.choice import choose
from oarlock.workers.progress.codec import Unreadable
from oarlock.workers.progress.record import Record, State

OLDER, NEWER = Record("u", state=State.RETRYING, serial=1), Record("u", state=State.READY, serial=2)
DRAFT = Record("u", state=State.PROCESSING)
DAMAGED, LATER = Unreadable("damaged"), Unreadable("later", future=True)


@pytest.mark.parametrize(
    ("stored", "copy", "chosen"),
    [
        (None, None, None),
        (OLDER, None, OLDER),
        (NEWER, OLDER, NEWER),
        (OLDER, NEWER, NEWER),
        (None, NEWER, NEWER),
        (DAMAGED, NEWER, NEWER),
        (DAMAGED, None, DAMAGED),
        (LATER, NEWER, LATER),
    ],
)
def test_the_annotation_counts_unless_redis_knows_better(stored, copy, chosen):
    assert choose(stored, copy) == chosen


def test_a_released_object_does_not_get_its_record_back():
    assert choose(None, NEWER, released=True) is None
    assert choose(None, DRAFT, released=True) == DRAFT  # that one was never on the object
