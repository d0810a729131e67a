import pytest

from oarlock.common.errors import UsageError
from oarlock.common.kube.api import Api
from oarlock.common.kube.credentials import Credentials
from oarlock.sandbox.apply import apply_manifests
from support import unique


@pytest.fixture
def api(cluster):
    api = Api(Credentials.load(kubeconfig=str(cluster.kubeconfig)))
    yield api
    api.close()


def definition(group, plural="things"):
    schema = {"type": "object", "properties": {"size": {"type": "integer"}}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"plural": plural, "kind": "Thing"},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}],
        },
    }


def test_objects_may_come_before_their_crd_and_namespace_and_be_applied_again(api, kube):
    group, namespace = f"{unique('g')}.example.dev", unique("test")
    thing = {"apiVersion": f"{group}/v1", "kind": "Thing", "metadata": {"name": "a", "namespace": namespace}, "size": 1}
    rest = [definition(group), {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}]
    apply_manifests(api, [thing, *rest])
    things = kube.kind(f"{group}/v1", "Thing", namespace)
    exported = things.get("a")
    assert exported["size"] == 1

    things.patch("a", size=2)
    apply_manifests(api, [{**exported, "size": 3}, *rest])
    assert things.get("a")["size"] == 3

    with pytest.raises(UsageError, match=r"Cannot apply Thing a: .*size"):
        apply_manifests(api, [{**thing, "size": "large"}])
    with pytest.raises(UsageError, match="needs other names"):
        apply_manifests(api, [definition(group, "rivals")])


def test_faulty_manifests_are_named(api):
    with pytest.raises(UsageError, match="no kind Pid in v1"):
        apply_manifests(api, [{"apiVersion": "v1", "kind": "Pid", "metadata": {"name": "a"}}])
    with pytest.raises(UsageError, match=r"Pod manifest has no metadata\.name"):
        apply_manifests(api, [{"apiVersion": "v1", "kind": "Pod", "metadata": {"generateName": "a"}}])
