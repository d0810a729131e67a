"""An object's way from creation to deletion, through the real command."""

import json

import pytest

from support import eventually

HANDLERS = """
    import oarlock
    from calllog import logged

    @oarlock.on.create(*$widgets)
    @logged("old", "reason")
    def make(spec, **_):
        return {"size": spec["size"]}

    @oarlock.on.update(*$widgets)
    @logged("diff")
    async def change(**_):
        pass

    @oarlock.on.field(*$widgets, field="spec.size")
    @logged("old", "new", "reason")
    def resize(**_):
        pass

    @oarlock.on.delete(*$widgets)
    @logged
    def remove(**_):
        pass

    @oarlock.on.event(*$widgets)
    @logged("type")
    def see(**_):
        pass
"""


@pytest.mark.parametrize("status", [True, False], ids=["subresource", "plain"])
def test_create_update_delete(crd, fleet, name, status):
    widgets = crd(status=status)
    fleet.write(HANDLERS, widgets=widgets)
    fleet.run()

    widgets.create("a", spec={"size": 1})
    widgets.wait_for_state("a", "Ready")
    assert widgets.status("a") == {"make": {"size": 1}}
    assert widgets.finalizers("a") == [f"{name}.oarlock.dev/finalizer"]
    record = json.loads(widgets.annotations("a")[f"{name}.oarlock.dev/progress"])
    assert (record["v"], record["uid"], record["created"]) == (1, widgets.get("a")["metadata"]["uid"], True)

    widgets.patch("a", spec={"size": 2})
    fleet.wait_for_calls("change")
    fleet.wait_for_calls("resize", 2)
    widgets.delete("a")
    widgets.wait_until_gone("a")
    eventually(lambda: fleet.calls("see")[-1].values == {"type": "DELETED"})

    assert [call.values for call in fleet.calls("make")] == [{"old": None, "reason": "create"}]
    assert [call.values["diff"] for call in fleet.calls("change")] == [[["change", ["spec", "size"], 1, 2]]]
    assert [call.values for call in fleet.calls("resize")] == [
        {"old": None, "new": 1, "reason": "create"},
        {"old": 1, "new": 2, "reason": "update"},
    ]
    assert len(fleet.calls("remove")) == 1
