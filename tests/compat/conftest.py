import pytest

from support import eventually


@pytest.fixture(scope="session")
def peerings(kube):
    """kopf's two kinds of peering object, by scope."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    versions = [{"name": "v1", "served": True, "storage": True, "schema": schema}]
    kinds = {}
    for scope, kind in {"Namespaced": "KopfPeering", "Cluster": "ClusterKopfPeering"}.items():
        names = {"plural": f"{kind.lower()}s", "kind": kind}
        spec = {"group": "kopf.dev", "scope": scope, "names": names, "versions": versions}
        kube.kind("apiextensions.k8s.io/v1", "CustomResourceDefinition").create(f"{names['plural']}.kopf.dev", spec)
        kinds[scope] = eventually(lambda kind=kind: kube.kind("kopf.dev/v1", kind))
        eventually(lambda scope=scope: kinds[scope].list() is not None)
    return kinds
