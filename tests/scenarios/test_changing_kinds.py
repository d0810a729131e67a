"""The cluster's kinds change under a running operator."""

import hashlib
import re

from support import consistently, eventually, unique
from support.conversion import in_version, serve

OPERATOR = """
    import oarlock
    from calllog import logged, record

    @oarlock.index($plural)
    def versions(name, body, **_):
        return {name: body["apiVersion"]}

    @oarlock.timer($plural, interval=0.3)
    def tick(body, name, versions, **_):
        read = oarlock.get($plural, name)
        record("tick", body, versions=[body["apiVersion"], read and read["apiVersion"], *versions[name]])

    @oarlock.on.update($plural)
    @logged
    def change(**_):
        pass

    @oarlock.on.delete($plural)
    @oarlock.on.delete($plural, id="optionally", optional=True)
    @logged
    def erase(**_):
        pass
"""


def test_a_retired_version_and_a_rival_kind_stop_nothing_and_delete_nothing(crd, fleet):
    plural, names = unique("w").replace("-", "") + "s", [f"w{number}" for number in range(4)]
    first = crd(plural, versions=("v1", "v2"))
    second = in_version(first, "v2")
    serve(first, "v1")
    fleet.write(OPERATOR, plural=plural)
    run = fleet.run()
    for name in names:
        first.create(name, spec={"size": 1})
    eventually(lambda: first.states() == dict.fromkeys(names, "Ready"))

    rival = crd(plural)
    rival.create("theirs")
    serve(first, "v2")
    for name in names:
        eventually(lambda name=name: fleet.calls("tick", name)[-1]["versions"] == [second.api_version] * 3)
    run.wait_for_log(f"could also mean {plural}.v1.{rival.group}")
    second.patch("w0", spec={"size": 2})
    fleet.wait_for_calls("change")
    assert all(call["versions"][1] for call in fleet.calls("tick"))

    # The next process has only the objects' annotations to tell the two kinds apart.
    assert run.terminate() == 0
    fleet.run(redis=None)
    second.patch("w1", spec={"size": 2})
    assert [call.name for call in fleet.wait_for_calls("change", 2)] == ["w0", "w1"]
    assert (fleet.calls("erase"), rival.state("theirs")) == ([], None)


def test_children_stop_naming_a_retired_version_of_their_owner(crd, fleet, kube):
    """The garbage collector cannot follow such a reference, so it would keep them for ever."""
    widgets = crd(versions=("v1", "v2"))
    serve(widgets, "v1")
    source = """
    import oarlock

    @oarlock.reconcile($group, $plural, owns=["configmaps"])
    def keep(name, **_):
        oarlock.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}})

    @oarlock.timer($group, $plural, interval=0.3)
    def tick(**_):
        pass
    """
    fleet.write(source, group=widgets.group, plural=widgets.plural)
    fleet.run(affinity="object")  # the shard stays in its process, so the object is not resumed
    widgets.create("w")
    widgets.wait_for_state("w", "Ready")
    children = kube.kind("v1", "ConfigMap").within(widgets.namespace)

    def owner_version():
        return children.get("w")["metadata"]["ownerReferences"][0]["apiVersion"]

    assert owner_version() == widgets.api_version
    serve(widgets, "v2")
    eventually(lambda: owner_version() == in_version(widgets, "v2").api_version)


def test_objects_that_went_with_their_crd_unseen_are_let_go_without_delete_handlers(crd, fleet, kube, http_relay):
    widgets = crd()
    source = """
    import oarlock
    from calllog import logged

    @oarlock.on.event(*$widgets)
    @logged("type")
    def look(**_):
        pass

    @oarlock.on.delete(*$widgets, optional=True)
    @logged
    def erase(**_):
        pass
    """
    fleet.write(source, widgets=widgets)
    fleet.run(kubeconfig=http_relay.kubeconfig)
    uid = widgets.create("w")["metadata"]["uid"]
    widgets.wait_for_state("w", "Ready")

    outage = http_relay.fail(503, times=1000, when=lambda request: "widgets" in request.path)
    eventually(lambda: http_relay.cut_watches() or outage.times < 1000)
    crds = kube.kind("apiextensions.k8s.io/v1", "CustomResourceDefinition")
    crds.delete(widgets.id)
    crds.wait_until_gone(widgets.id)
    outage.times = 0

    eventually(lambda: fleet.calls("look")[-1]["type"] == "DELETED")
    eventually(lambda: not fleet.store.redis.exists(f"{fleet.store.keys.object}{widgets.id}/{uid}"))
    assert not fleet.calls("erase")


def test_versions_that_have_no_order_lose_no_edit(crd, fleet, http_relay):
    """As an aggregated API may have them."""
    widgets, real = crd(), {}

    def hashed(match):
        digest = b"h" + hashlib.sha1(match[0]).hexdigest()[:8].encode()
        real[digest] = match[0]
        return digest

    http_relay.outward = lambda data: re.sub(rb'(?<="resourceVersion":")\d+', hashed, data)
    http_relay.inward = lambda data: re.sub(rb"\bh[0-9a-f]{8}\b", lambda match: real.get(match[0], match[0]), data)
    source = """
    import oarlock
    from calllog import record

    @oarlock.on.update(*$widgets)
    def change(old, new, **_):
        record("change", sizes=[old["spec"]["size"], new["spec"]["size"]])
    """
    fleet.write(source, widgets=widgets)
    fleet.run(kubeconfig=http_relay.kubeconfig)
    widgets.create("w", spec={"size": 0})
    widgets.wait_for_state("w", "Ready")
    for size in range(1, 21):
        http_relay.watch_delay = 0.1 * (size % 2)
        widgets.patch("w", spec={"size": size})
        fleet.wait_for_calls("change", size, timeout=20)

    consistently(lambda: [call["sizes"] for call in fleet.calls("change")] == [[n, n + 1] for n in range(20)])
    assert real
