"""Handlers that move from one version of their kind to another."""

import json

from support import eventually
from support.conversion import Conversion, in_version, serve
from support.released import RELEASES, Release

SOURCE = """
    import oarlock
    from calllog import logged, record

    @oarlock.on.update(*$widgets)
    def change(name, old, diff, **_):
        record("change", object=name, old=old, diff=[[".".join(each.field), each.old, each.new] for each in diff])

    @oarlock.on.update(*$widgets, field=$owner)
    def hand_over(name, old, new, **_):
        record("hand_over", object=name, old=old, new=new)
"""
NAMES = ("idle", "resized", "given")


def test_only_edits_are_changes_when_the_handlers_move_to_another_version(crd, fleet, tmp_path):
    first = crd(versions=("v1", "v2"))
    second = in_version(first, "v2")
    seen = 0

    def run(widgets, owner, **options):
        """Run the handlers until every record is in that version, and return the calls that this took."""
        nonlocal seen
        fleet.write(SOURCE, widgets=widgets, owner=owner)
        process = fleet.run(**options)

        def settled(body):
            record = json.loads(body["metadata"].get("annotations", {})[f"{fleet.name}.oarlock.dev/progress"])
            current = record["values"][record["settled"][""]]["spec"] == body["spec"]
            return current and record.get("apiVersion", first.api_version) == widgets.api_version

        eventually(lambda: all(map(settled, widgets.list())))
        process.terminate()
        calls, seen = fleet.calls()[seen:], len(fleet.calls())
        return {(call.handler, call.values.pop("object")): call.values for call in calls}

    with Conversion(first, {"spec.owner": "spec.ownerRef"}):
        for name in NAMES:
            first.create(name, spec={"owner": "ann", "size": 1})
        eventually(lambda: second.get("idle")["spec"] == {"ownerRef": "ann", "size": 1})
        # The release's records name no version.
        assert run(first, "spec.owner", env=Release(RELEASES[0], tmp_path / "release").env(fleet)) == {}

        first.patch("resized", spec={"size": 2})
        first.patch("given", spec={"owner": "bob"})
        old = {"spec": {"ownerRef": "ann", "size": 1}}
        assert run(second, "spec.ownerRef") == {
            ("change", "resized"): {"old": old, "diff": [["spec.size", 1, 2]]},
            ("change", "given"): {"old": old, "diff": [["spec.ownerRef", "ann", "bob"]]},
            ("hand_over", "given"): {"old": "ann", "new": "bob"},
        }

        # And back, with the other version retired and Redis empty.
        second.patch("resized", spec={"size": 3})
        serve(first, "v1")
        fleet.store.redis.delete(*fleet.store.redis.scan_iter(f"oarlock:{fleet.name}:*"))
        assert run(first, "spec.owner") == {
            ("change", "resized"): {"old": {"spec": {"owner": "ann", "size": 2}}, "diff": [["spec.size", 2, 3]]},
            ("hand_over", "given"): {"old": "ann", "new": "bob"},  # under this id, it has yet to see that
        }
    assert "being erased" not in fleet.log
