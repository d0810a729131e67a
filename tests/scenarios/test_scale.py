import threading
from concurrent.futures import ThreadPoolExecutor

from support import eventually, overlaps


def test_a_thousand_objects_are_each_created_once_with_one_write(crd, fleet, http_relay):
    widgets = crd()
    fleet.write(
        """
        import oarlock
        from calllog import logged

        @oarlock.on.create(*$widgets)
        @logged
        def make(**_):
            pass
        """,
        widgets=widgets,
    )
    names = [f"w{number}" for number in range(1000)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: widgets.create(name, spec={}), names))
    for worker in [fleet.worker(kubeconfig=http_relay.kubeconfig, threads=4) for _ in range(2)]:
        worker.wait_for_log("Handling")
    fleet.watcher()

    eventually(lambda: list(widgets.states().values()) == ["Ready"] * 1000, timeout=120)
    calls = fleet.calls("make", finished=None)
    assert sorted(call.name for call in calls) == sorted(names)
    assert len({call.pid for call in calls}) == 2
    assert not overlaps(calls)
    touched = [request for request in http_relay.requests if f"/{widgets.plural}/" in request.path]
    # Each thread's first call may begin before the handler is known to be quick.
    announced = [request for request in touched if "Processing" in str(request.body)]
    assert 2 <= len(announced) <= 2 * 4
    assert sorted((request.method, request.path) for request in touched if request not in announced) == sorted(
        ("PATCH", widgets.path(name)) for name in names
    )


def test_a_slow_write_keeps_no_handler_from_starting_and_threads_still_bounds_them(crd, fleet, http_relay):
    widgets, writable = crd(), threading.Event()
    fleet.write(
        """
        import time
        import oarlock
        from calllog import logged

        @oarlock.on.create(*$widgets)
        @logged
        def make(**_):
            time.sleep(0.2)
        """,
        widgets=widgets,
    )
    for number in range(8):
        widgets.create(f"w{number}", spec={})
    http_relay.before = lambda request: request.method == "PATCH" and "Ready" in str(request.body) and writable.wait(60)
    fleet.run(kubeconfig=http_relay.kubeconfig, threads=2)

    fleet.wait_for_calls("make", 3)
    writable.set()

    calls = fleet.wait_for_calls("make", 8)
    assert max(sum(other.start <= call.start < other.end for other in calls) for call in calls) == 2
