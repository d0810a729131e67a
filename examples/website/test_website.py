import pytest

WEBSITES = "websites.web.example.dev"
CHILDREN = ("deployments", "services", "ingresses")


@pytest.fixture
def operator(oarlock_run):
    operator = oarlock_run("operator.py", apply=["crd.yaml", "website.yaml"], name="website")
    operator.settle()
    return operator


def test_children_follow_the_website(operator):
    uid = operator.get(WEBSITES, "shop")["metadata"]["uid"]
    assert [operator.get(kind, "shop")["metadata"]["ownerReferences"][0]["uid"] for kind in CHILDREN] == [uid] * 3
    address = operator.get("services", "shop")["spec"]["clusterIP"]

    operator.patch(WEBSITES, "shop", {"spec": {"replicas": 5, "port": 8080, "host": None}})
    operator.settle()
    assert operator.get("deployments", "shop")["spec"]["replicas"] == 5
    service = operator.get("services", "shop")["spec"]
    assert (service["clusterIP"], [port["targetPort"] for port in service["ports"]]) == (address, [8080])
    assert operator.get("ingresses", "shop") is None

    operator.delete(WEBSITES, "shop")
    operator.settle()
    assert [operator.list(kind) for kind in (WEBSITES, *CHILDREN)] == [[], [], [], []]
    assert [call.outcome for call in operator.calls()] == ["succeeded"] * 3


def test_an_invalid_host_fails_until_it_is_corrected(operator):
    operator.patch(WEBSITES, "shop", {"spec": {"host": "not a host"}})
    operator.settle()
    assert operator.state(WEBSITES, "shop") == "Failed"
    assert "The Ingress is invalid" in operator.calls("publish")[-1].error

    operator.patch(WEBSITES, "shop", {"spec": {"host": "new.example.dev"}})
    operator.settle()
    assert operator.state(WEBSITES, "shop") == "Ready"
    assert operator.get("ingresses", "shop")["spec"]["rules"][0]["host"] == "new.example.dev"
