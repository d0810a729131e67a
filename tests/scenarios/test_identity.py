"""Whose progress a record is: copies, other operators, replicas and other releases of the same operator."""

import json

from support import consistently, eventually, overlaps

CREATE = """
    import time
    import oarlock
    from calllog import logged

    @oarlock.on.create(*$widgets)
    @logged
    def $first(**_):
        time.sleep($seconds)

    @oarlock.on.update(*$widgets)
    @logged
    def change(**_):
        pass
"""


def source(handler="make"):
    return CREATE.replace("$first", handler)


def test_a_copy_of_a_handled_object_is_created(crd, fleet):
    widgets = crd()
    fleet.write(source(), widgets=widgets, seconds=0)
    fleet.run()
    widgets.create("original", spec={"size": 1})
    widgets.wait_for_state("original", "Ready")

    copy = widgets.create("copy", spec={"size": 1}, annotations=widgets.annotations("original"))

    eventually(lambda: copy["metadata"]["uid"] in widgets.annotations("copy")[f"{fleet.name}.oarlock.dev/progress"])
    assert [call.name for call in fleet.calls()] == ["original", "copy"]


def test_two_operators_neither_share_progress_nor_wake_each_other(crd, fleet):
    widgets = crd()
    fleet.write(source("first"), widgets=widgets, seconds=0)
    fleet.run()
    widgets.create("a", spec={"size": 1})
    widgets.wait_for_state("a", "Ready")

    other = f"{fleet.name}-b"
    fleet.run(files=[fleet.write(source("second"), "second.py", widgets=widgets, seconds=0)], name=other)
    eventually(lambda: widgets.state("a", other) == "Ready")

    version = widgets.get("a")["metadata"]["resourceVersion"]
    consistently(lambda: widgets.get("a")["metadata"]["resourceVersion"] == version, 1)
    assert [call.handler for call in fleet.calls()] == ["first", "second"]


def test_two_replicas_share_the_objects(crd, fleet):
    widgets = crd()
    fleet.write(source(), widgets=widgets, seconds=0.5)
    for replica in (fleet.run(), fleet.run()):
        replica.wait_for_log("Handling")

    for number in range(40):
        widgets.create(f"w{number}", spec={})

    eventually(lambda: list(widgets.states().values()) == ["Ready"] * 40)
    calls = fleet.calls()
    assert sorted(call.name for call in calls) == sorted(widgets.states())
    assert len({call.pid for call in calls}) == 2


def test_old_code_neither_erases_nor_swallows_a_new_handlers_work(crd, fleet):
    widgets = crd()
    added = """
    @oarlock.on.update(*$widgets)
    @logged
    def audit(**_):
        pass
    """
    fleet.write(source(), widgets=widgets, seconds=0)
    fleet.watcher()
    fleet.worker()
    names = [f"w{number}" for number in range(10)]
    for name in names:
        widgets.create(name, spec={"size": 1})
    fleet.wait_for_calls("make", 10)

    new = fleet.worker(files=[fleet.write(source() + added, "new.py", widgets=widgets, seconds=0)])
    new.wait_for_log("Handling")
    for name in names:
        widgets.patch(name, spec={"size": 2})
    fleet.wait_for_calls("audit", 10)
    fleet.wait_for_calls("change", 10)
    new.terminate()

    def entries():
        return json.loads(widgets.annotations("w0")[f"{fleet.name}.oarlock.dev/progress"])["handlers"]

    before = entries()
    widgets.patch("w0", spec={"size": 3})
    eventually(lambda: entries()["change"] != before["change"])
    assert entries()["audit"] == before["audit"]

    fleet.worker(files=[fleet.directory / "new.py"])
    assert fleet.wait_for_calls("audit", 2, name="w0")[-1].spec == {"size": 3}
    assert (len(fleet.calls("make")), len(fleet.calls("change")), len(fleet.calls("audit"))) == (10, 11, 11)
    assert not overlaps(fleet.calls())


def test_a_renamed_create_handler_creates_nothing_again(crd, fleet):
    widgets = crd()
    fleet.write(source("make"), widgets=widgets, seconds=0)
    first = fleet.run()
    widgets.create("a", spec={"size": 1})
    widgets.wait_for_state("a", "Ready")
    first.terminate()

    widgets.patch("a", spec={"size": 2})
    fleet.write(source("build").replace("def change", "def alter"), widgets=widgets, seconds=0)
    fleet.run()

    fleet.wait_for_calls("alter")
    assert [call.handler for call in fleet.calls()] == ["make", "alter"]
