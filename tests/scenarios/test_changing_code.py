"""A new release takes over from the last one, on the same Redis."""

from support import eventually

HANDLERS = """
    import oarlock
    from calllog import logged

    @oarlock.on.update(*$widgets)
    @logged
    def change(**_):
        pass

    @oarlock.on.delete(*$widgets)
    @logged
    def erase(**_):
        pass
"""
DAEMONS = """
    @oarlock.daemon(*$widgets)
    @oarlock.daemon(*$gadgets)
    @oarlock.daemon(*$gizmos)
    @logged
    def keep(stopped, **_):
        stopped.wait()

    @oarlock.timer(*$widgets, interval=86400, labels={"ticks": "yes"})
    @logged
    def tick(**_):
        pass
"""
LATER = """
    @oarlock.timer(*$widgets, interval=0.5, labels={"ticks": "yes"})
    @logged
    def tick(**_):
        pass

    @oarlock.on.event(*$gizmos)
    def look(**_):
        pass
"""


def test_objects_are_handled_after_a_release_drops_their_daemon(crd, fleet):
    widgets, gadgets, names = crd(), crd("gadgets"), [f"w{number}" for number in range(20)]
    gizmos = crd("gizmos")
    with_daemons = fleet.write(HANDLERS + DAEMONS, widgets=widgets, gadgets=gadgets, gizmos=gizmos)
    without = fleet.write(HANDLERS + LATER, "later.py", widgets=widgets, gizmos=gizmos)
    fleet.watcher(lease=2)
    old = fleet.worker(files=[with_daemons])
    gadget = gadgets.create("g")
    gizmos.create("g")
    for name in names:
        widgets.create(name, spec={"size": 1}, labels={"ticks": "yes"} if name == "w0" else None)
    fleet.wait_for_calls("keep", 22, finished=None)
    fleet.wait_for_calls("tick")
    eventually(lambda: set(widgets.states().values()) == {"Ready"})

    old.terminate()
    widgets.delete(names[-1])
    fleet.worker(files=[without]).wait_for_log("Handling ")
    for name in names[:10]:
        widgets.patch(name, spec={"size": 2})
    for name in names[10:-1]:
        widgets.delete(name)

    assert sorted(call.name for call in fleet.wait_for_calls("change", 10)) == sorted(names[:10])
    eventually(lambda: widgets.states() == dict.fromkeys(names[:10], "Ready"))
    assert sorted(call.name for call in fleet.calls("erase")) == sorted(names[10:])
    fleet.wait_for_calls("tick", 3)  # the old interval is not waited out
    # A kind that is only looked at now loses the finalizer and the state.
    eventually(lambda: (gizmos.finalizers("g"), gizmos.state("g")) == ([], None))
    # The kind that the release has dropped leaves the queue too.
    key = f"{fleet.store.keys.object}{gadgets.id}/{gadget['metadata']['uid']}"
    eventually(lambda: not fleet.store.redis.hexists(key, "version"))
