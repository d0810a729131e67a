APPS = "apps.reconciler.example.dev"


def test_children_are_repaired_rolled_and_pruned(oarlock_run):
    operator = oarlock_run("operator.py", apply=["crd.yaml", "app.yaml"], name="apps")
    operator.settle()
    conditions = operator.get(APPS, "shop")["status"]["conditions"]
    assert {item["type"]: item["status"] for item in conditions} == {"Ready": "True", "Available": "False"}
    template = operator.get("deployments", "shop")["spec"]["template"]

    operator.patch("deployments", "shop", {"spec": {"replicas": 9}})
    operator.delete("services", "shop")
    operator.settle()
    assert operator.get("deployments", "shop")["spec"]["replicas"] == 1
    assert operator.get("services", "shop")

    operator.patch("secrets", "shop-settings", {"stringData": {"GREETING": "hi"}})
    operator.settle()
    assert operator.get("deployments", "shop")["spec"]["template"] != template

    operator.patch(APPS, "shop", {"spec": {"port": None}})
    operator.settle()
    assert operator.get("services", "shop") is None
