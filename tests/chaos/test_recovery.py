"""Work resumes within 15 s of a death, on default settings. The dead get no chance to hand anything back."""

import time

import pytest

PROMISE = 15


@pytest.fixture
def widgets(crd, fleet):
    widgets = crd()
    source = """
        import oarlock
        from calllog import logged, wait_for

        @oarlock.on.create(*$widgets)
        @logged
        def make(**_):
            wait_for("go")
    """
    fleet.write(source, widgets=widgets)
    return widgets


def test_another_worker_takes_over_a_killed_one_s_object(widgets, fleet):
    fleet.watcher()
    workers = [fleet.worker(), fleet.worker()]
    for worker in workers:
        worker.wait_for_log("Handling ")
    widgets.create("a")
    [first] = fleet.wait_for_calls("make", finished=False)
    killed = time.time()
    next(worker for worker in workers if first.pid in worker.children()).kill()
    fleet.open("go")
    [second] = fleet.wait_for_calls("make")
    print(f"resumed after {second.start - killed:.1f} s")
    assert second.pid != first.pid
    assert second.start - killed < PROMISE


def test_a_standby_takes_over_from_a_killed_watcher(widgets, fleet):
    fleet.open("go")
    active = fleet.watcher()
    active.wait_for_log("now the active one")
    fleet.worker()
    fleet.watcher().wait_for_log("Standing by")
    widgets.create("before")
    fleet.wait_for_calls("make")
    killed = time.time()
    active.kill()
    widgets.create("after")
    [call] = fleet.wait_for_calls("make", name="after")
    print(f"resumed after {call.start - killed:.1f} s")
    assert call.start - killed < PROMISE
