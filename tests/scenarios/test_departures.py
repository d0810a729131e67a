"""Objects that go with no finalizer to hold them."""

from support import consistently, eventually

MIRROR = """
    import time
    from pathlib import Path
    import oarlock
    from calllog import logged, record

    @oarlock.on.event("configmaps", labels={"mirror": "yes"})
    def mirror(type, name, uid, **_):
        if type == "DELETED":
            time.sleep(0.05)
            Path(name).unlink(missing_ok=True)
        else:
            Path(name).write_text(uid)
        record("mirror", uid=uid, type=type)

    @oarlock.on.event("secrets", labels={"mirror": "yes"})
    @logged("type", "labels")
    def look(**_):
        pass

    @oarlock.on.event("secrets", annotations={"keep": "yes"})
    @logged("type")
    def kept(**_):
        pass

    @oarlock.on.event("secrets", annotations={"keep": oarlock.ABSENT})
    @logged
    def unkept(**_):
        pass

    @oarlock.on.delete(*$widgets, optional=True)
    @logged
    def erase(**_):
        raise oarlock.TemporaryError("Not now.", delay=0)

    @oarlock.on.delete("secrets", labels={"held": "yes"})
    def hold(**_):
        pass

    @oarlock.on.delete("secrets", labels={"held": "yes"}, optional=True)
    @logged
    def revoke(**_):
        pass

    @oarlock.on.delete("secrets", optional=True, annotations={"keep": oarlock.ABSENT}, labels={"mirror": "yes"})
    @logged
    def shred(**_):
        pass
"""


def test_what_goes_is_seen_out_before_its_name_is_used_again(crd, fleet, kube, namespace):
    widgets, maps, secrets = crd(), kube.kind("v1", "ConfigMap", namespace), kube.kind("v1", "Secret", namespace)
    names, labels = [f"map-{number}" for number in range(20)], {"mirror": "yes"}

    def create_again():
        for name in names:
            if maps.find(name):
                maps.delete(name)
            uids[name] = maps.create(name, labels=labels)["metadata"]["uid"]

    def mirrored(deletions):
        eventually(lambda: sum(call["type"] == "DELETED" for call in fleet.calls("mirror")) == deletions)
        eventually(lambda: {call.uid for call in fleet.calls("mirror")} >= set(uids.values()))
        assert {path.name: path.read_text() for path in fleet.directory.glob("map-*")} == uids

    uids = {}
    fleet.write(MIRROR, widgets=widgets)
    run = fleet.run()
    create_again()
    secrets.create("s", labels=labels, annotations={"keep": "yes"}, stringData={"key": "value"})
    secrets.create("held", labels={"held": "yes"}, annotations={"keep": "no"})
    secrets.wait_for_state("held", "Ready")
    for name in ("up", "down"):
        widgets.create(name, spec={"size": 1})
        widgets.wait_for_state(name, "Ready")
    mirrored(0)
    fleet.wait_for_calls("look")

    create_again()
    secrets.delete("s")
    secrets.delete("held")
    widgets.patch("up", spec={"size": 2})
    widgets.delete("up")
    mirrored(20)
    eventually(lambda: fleet.calls("look")[-1].values == {"type": "DELETED", "labels": labels})
    fleet.wait_for_calls("erase")

    assert run.terminate() == 0
    create_again()
    widgets.delete("down")
    fleet.run()
    mirrored(40)
    fleet.wait_for_calls("erase", 2)
    consistently(lambda: [(c.name, c.spec["size"]) for c in fleet.calls("erase")] == [("up", 2), ("down", 1)])
    assert (fleet.calls("kept")[-1]["type"], fleet.calls("unkept")) == ("DELETED", [])
    assert len(fleet.calls("revoke")) == 1
    assert not fleet.calls("shred")  # its filter cannot be judged on what Redis keeps of a Secret
