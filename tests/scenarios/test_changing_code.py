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
    @logged
    def keep(stopped, **_):
        stopped.wait()
"""


def test_objects_are_handled_after_a_release_drops_their_daemon(crd, fleet):
    widgets, gadgets, names = crd(), crd("gadgets"), [f"w{number}" for number in range(20)]
    with_daemons = fleet.write(HANDLERS + DAEMONS, widgets=widgets, gadgets=gadgets)
    without = fleet.write(HANDLERS, "later.py", widgets=widgets)
    fleet.watcher(lease=2)
    old = fleet.worker(files=[with_daemons])
    gadget = gadgets.create("g")
    for name in names:
        widgets.create(name, spec={"size": 1})
    fleet.wait_for_calls("keep", 21, finished=None)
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
    # The kind that the release has dropped leaves the queue too.
    key = f"{fleet.store.keys.object}{gadgets.id}/{gadget['metadata']['uid']}"
    eventually(lambda: not fleet.store.redis.hexists(key, "version"))
