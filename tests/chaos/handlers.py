"""The operator under test. Its handlers take a random time, sometimes fail, and log every call."""

import os
import random
import time

from calllog import logged, record, wait_for

import oarlock

WIDGETS = (os.environ["CHAOS_GROUP"], "v1", "widgets")


def work(slow=False):
    if random.random() < 0.04:
        raise oarlock.TemporaryError("bad luck", delay=0.2)
    # One call in twenty is long enough to show as Processing.
    for _ in range(14 if slow or random.random() < 0.05 else 1):
        time.sleep(random.uniform(0.07, 0.1))
        record("beat")  # all that is known of a killed call is how long it lived at least


@oarlock.on.create(*WIDGETS)
@logged
def created(spec, **_):
    work(spec.get("slow"))
    return {"edit": spec["edit"]}


@oarlock.on.update(*WIDGETS)
@logged
def updated(spec, **_):
    work()
    return {"edit": spec["edit"]}


@oarlock.on.field(*WIDGETS, field="spec.size", lock=lambda spec, **_: f"zone/{spec['zone']}")
@logged
def resized(**_):
    work()


def linger(status, **_):
    """A filter that lets a test hold open a pass which calls nothing and writes nothing."""
    if status.get("linger"):
        record("lingering")
        wait_for("linger")
    return True


@oarlock.on.delete(*WIDGETS, when=linger)
@logged
def deleted(**_):
    work()


# Only for some objects, since a tick would make up for a wake-up that was lost.
@oarlock.timer(*WIDGETS, interval=2, labels={"ticks": "yes"})
@logged
def ticked(**_):
    work()


if os.environ.get("CHAOS_JOBS"):

    @oarlock.on.field(*WIDGETS, field="spec.export", queue="exports")
    @logged
    def exported(spec, **_):
        work(spec.get("slow"))
