import time
from itertools import pairwise

import pytest

from support import Fleet, consistently, eventually, overlaps, unique

TIMERS = """
    import time
    import oarlock
    from calllog import is_open, logged, wait_for

    def timer(case, **options):
        return oarlock.timer(*$widgets, labels={"case": case}, **options)

    @timer("interval", interval=0.3)
    @timer("delayed", initial_delay=lambda spec, **_: spec["delay"])
    @timer("idle", idle=1)
    @logged
    def tick(**_):
        pass

    @timer("sharp", interval=0.5, sharp=True)
    @logged
    def sharp(**_):
        wait_for("sharp")

    @timer("failing", interval=0.1, backoff=0.1)
    def flaky(**_):
        if not is_open("healed"):
            raise ValueError("broken")
"""


@pytest.fixture(scope="module")
def running(tmp_path_factory, cluster, kube, redis_url):
    namespace = kube.namespace()
    widgets = kube.crd(namespace=namespace)
    where = {"kubeconfig": cluster.kubeconfig, "redis_url": redis_url, "namespace": namespace}
    with Fleet(tmp_path_factory.mktemp("timers"), name=unique("op"), **where) as fleet:
        fleet.write(TIMERS, widgets=widgets)
        fleet.run(processes=2)
        yield fleet, widgets


def test_the_fleet_keeps_one_schedule_and_leaves_no_mark(running):
    fleet, widgets = running
    created = widgets.create("interval", labels={"case": "interval"})

    calls = fleet.wait_for_calls("tick", 5, name="interval")
    assert all(later.start - earlier.end >= 0.29 for earlier, later in pairwise(calls))
    assert not overlaps(calls)
    assert widgets.get("interval") == created

    widgets.delete("interval")
    eventually(lambda: fleet.store.find(widgets.id, f"{fleet.namespace}/interval") is None)


def test_without_an_interval_it_runs_once_after_its_delay(running):
    fleet, widgets = running
    before = time.time()
    widgets.create("delayed", spec={"delay": 1}, labels={"case": "delayed"})

    [call] = fleet.wait_for_calls("tick", name="delayed")
    assert call.start - before >= 1
    widgets.patch("delayed", spec={"delay": 0})
    consistently(lambda: len(fleet.calls(name="delayed")) == 1, 0.5)


def test_idle_waits_for_quiet_after_each_edit(running):
    fleet, widgets = running
    widgets.create("idle", spec={"n": 1}, labels={"case": "idle"})
    fleet.wait_for_calls("tick", name="idle")

    edited = time.time()
    widgets.patch("idle", spec={"n": 2})

    _, call = fleet.wait_for_calls("tick", 2, name="idle")
    assert call.spec == {"n": 2}
    assert call.start - edited >= 1


def test_missed_ticks_are_not_made_up_for(running):
    fleet, widgets = running
    widgets.create("sharp", labels={"case": "sharp"})
    fleet.wait_for_calls("sharp", finished=None)
    consistently(lambda: len(fleet.calls("sharp", finished=None)) == 1, 2.5)

    fleet.open("sharp")

    first, *_, fifth = fleet.wait_for_calls("sharp", 5)[:5]
    assert fifth.start - first.end >= 3 * 0.5


def test_a_failing_timer_shows_on_the_object(running):
    fleet, widgets = running
    widgets.create("failing", labels={"case": "failing"})
    widgets.wait_for_state("failing", "Retrying")
    fleet.open("healed")
    widgets.wait_for_state("failing", "Ready")
