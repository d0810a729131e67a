"""Workers that are slow, frozen or cut off from Redis."""

import redis

from support import consistently, eventually, overlaps

SLOW = """
    import os
    import oarlock
    from calllog import logged, wait_for

    @oarlock.on.create(*$widgets)
    @logged
    def make(**_):
        wait_for("go")
        return os.getpid()
"""


def two_workers(fleet, widgets, **flags):
    fleet.write(SLOW, widgets=widgets)
    fleet.watcher(**flags)
    workers = [fleet.worker(**flags), fleet.worker(**flags)]
    for worker in workers:
        worker.wait_for_log("Handling")
    widgets.create("a", spec={})
    [call] = fleet.wait_for_calls("make", finished=None)
    return call, next(worker for worker in workers if call.pid in worker.children())


def test_a_handler_may_outlast_the_lease(crd, fleet):
    widgets = crd()
    two_workers(fleet, widgets, lease=2)

    consistently(lambda: len(fleet.calls(finished=None)) == 1, 6)
    fleet.open("go")

    widgets.wait_for_state("a", "Ready")
    assert len(fleet.calls(finished=None)) == 1


def test_a_frozen_worker_loses_its_object_and_its_write(crd, fleet):
    widgets = crd()
    frozen, worker = two_workers(fleet, widgets, lease=2)

    worker.freeze()
    fleet.open("go")
    widgets.wait_for_state("a", "Ready")
    version = widgets.get("a")["metadata"]["resourceVersion"]
    worker.thaw()

    eventually(lambda: frozen.pid not in worker.children())
    assert widgets.status("a")["make"] != frozen.pid
    assert widgets.get("a")["metadata"]["resourceVersion"] == version


def test_a_running_handler_keeps_its_lock_through_a_wipe(crd, fleet, redis_server):
    widgets = crd()
    two_workers(fleet, widgets, lease=3, redis=redis_server.url)

    redis.Redis.from_url(redis_server.url).flushall()
    widgets.create("b", spec={})
    fleet.wait_for_calls("make", name="b", finished=None)
    fleet.open("go")

    eventually(lambda: widgets.states() == {"a": "Ready", "b": "Ready"})
    assert [call.name for call in fleet.calls(finished=None)] == ["a", "b"]
    assert not overlaps(fleet.calls())
