"""Each of the checker's rules can fail, and its excuses go no further than the guarantees."""

import pytest

from chaos.checker import Checker, History
from support import Call

UID = "00000000-0000-0000-0000-000000000001"
SURVIVOR, VICTIM = 1, 2


def call(handler, version, start, end, *, edit=0, size=0, pid=SURVIVOR, error=None):
    spec = {"edit": edit, "size": size, "zone": 0}
    return Call(f"{handler}{start}", handler, "w", "ns", UID, version, spec, 0, pid, start, {}, end, error)


def update(version, start, end, **options):
    return call("updated", version, start, end, edit=1, **options)


def broken_rules(*calls, gone=False, redis=None, **history):
    """The object was created, and then edited once."""
    body = {
        "metadata": {"name": "w", "uid": UID, "annotations": {"op/state": "Ready"}},
        "spec": {"edit": 1, "size": 0, "zone": 0},
        "status": {"updated": {"edit": 1}},
    }
    log = [call("created", 1, 1, 2), call("resized", 2, 3, 4), *calls]
    checker = Checker(log, History(3, **history), objects=[] if gone else [body], living={SURVIVOR}, redis=redis or {})
    return {rule for rule, _ in checker.violations()}


def beat(at):
    return call("beat", 3, at, at, pid=VICTIM)


@pytest.mark.parametrize(
    ("calls", "rules"),
    [
        ([update(3, 5, 6)], set()),
        ([], {"last state"}),
        ([update(3, 5, 6, error="no")], {"last state"}),
        ([update(3, 3.5, 6)], {"overlap"}),
        ([update(2, 5, 6)], {"backwards"}),
        ([update(3, 5, 6), update(4, 7, 8)], {"repeat"}),
        ([update(3, 5, 6, error="no"), update(4, 7, 8)], set()),
        ([update(3, 5, 6, pid=VICTIM), update(3, 7, 8)], set()),
        ([update(3, 5, 6, pid=VICTIM), call("ticked", 4, 6.2, 6.5, pid=VICTIM), update(4, 7, 8)], {"repeat"}),
        ([update(3, 5, None, pid=VICTIM), beat(6), update(3, 7, 8)], set()),
        ([update(3, 5, None, pid=VICTIM), update(3, 7, 8), beat(7.5)], {"overlap"}),
    ],
)
def test_a_log_is_judged(calls, rules):
    assert broken_rules(*calls) == rules


def test_only_a_freeze_that_cost_the_lease_excuses_an_overlap():
    calls = [update(3, 5, 10.1, pid=VICTIM), update(3, 9, 9.5)]
    assert broken_rules(*calls, freezes=[(VICTIM, 5.5, 10)]) == set()
    assert "overlap" in broken_rules(*calls, freezes=[(VICTIM, 9.5, 10)])


def test_an_object_that_is_gone_must_be_cleaned_up_and_forgotten():
    cleaned = call("deleted", 3, 5, 6)
    assert broken_rules(cleaned, gone=True) == set()
    assert broken_rules(gone=True) == {"deletion"}
    assert broken_rules(cleaned, gone=True, redis={"names": f"widgets/{UID}"}) == {"leftover"}
