"""The example operator on a cluster of its own, since garbage collection would disturb other tests."""

from pathlib import Path

import yaml

from oarlock.sandbox.cluster import Cluster
from support import Fleet, Kube, eventually

EXAMPLE = Path(__file__).parents[3] / "examples" / "reconciler"


def test_children_follow_a_secret_and_go_with_their_owner(tmp_path, name, redis_url):
    with (
        Cluster() as cluster,
        Fleet(tmp_path, name=name, kubeconfig=cluster.kubeconfig, redis_url=redis_url, namespace="default") as fleet,
    ):
        kube = Kube(cluster)
        kube.create(yaml.safe_load((EXAMPLE / "crd.yaml").read_text()))
        apps = eventually(lambda: kube.kind("reconciler.example.dev/v1", "App", "default"))
        deployments, services = kube.kind("apps/v1", "Deployment", "default"), kube.kind("v1", "Service", "default")
        fleet.run(files=[EXAMPLE / "operator.py"])
        cluster.start_controller_manager()
        for manifest in yaml.safe_load_all((EXAMPLE / "app.yaml").read_text()):
            kube.create(manifest)
        apps.wait_for_state("shop")
        assert services.find("shop")

        template = deployments.get("shop")["spec"]["template"]
        kube.kind("v1", "Secret", "default").patch("shop-settings", stringData={"GREETING": "hi"})
        eventually(lambda: deployments.get("shop")["spec"]["template"] != template)

        apps.delete("shop")
        deployments.wait_until_gone("shop")
        services.wait_until_gone("shop")
