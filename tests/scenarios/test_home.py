"""One name, one cluster, one Redis: a process that belongs elsewhere is refused or waits."""

import contextlib

import pytest
import yaml

from oarlock.common.queue.connection import connect
from oarlock.sandbox.cluster import Cluster
from oarlock.sandbox.redis import RedisServer
from support import Kube, eventually

HANDLERS = """
    import os
    import kubernetes
    import oarlock
    from calllog import logged, record

    @oarlock.on.create("configmaps")
    @logged
    def make(**_):
        default = kubernetes.client.Configuration.get_default_copy().host
        loaded = kubernetes.config.new_client_from_config().configuration.host
        record("seen", fleet=os.environ.get("FLEET"), hosts=[default, loaded])
"""


@pytest.fixture(scope="module")
def other():
    with Cluster() as other:
        yield other


@pytest.fixture
def maps(kube, namespace):
    return kube.kind("v1", "ConfigMap", namespace)


@pytest.fixture
def other_maps(other, namespace):
    kube = Kube(other)
    kube.kind("v1", "Namespace").create(namespace)
    return kube.kind("v1", "ConfigMap", namespace)


def test_replaced_processes_keep_the_context_of_the_start(fleet, cluster, other, maps, other_maps, tmp_path):
    config = yaml.safe_load(cluster.kubeconfig.read_text())
    elsewhere = yaml.safe_load(other.kubeconfig.read_text().replace("oarlock-sandbox", "other"))
    both = config | {key: config[key] + elsewhere[key] for key in ("clusters", "users", "contexts")}
    path = tmp_path / "kubeconfig"
    path.write_text(yaml.safe_dump(both))
    other_maps.create("foreign")
    fleet.write(HANDLERS)
    run = fleet.run(kubeconfig=path, lease=3)
    run.wait_for_log("Handling configmaps")

    for name, content in {"switched": both | {"current-context": "other"}, "overwritten": elsewhere}.items():
        path.write_text(yaml.safe_dump(content))
        for pid in run.children():
            run.kill(pid)
        maps.create(name)
        maps.wait_for_state(name, "Ready")
    assert [call.values["hosts"] for call in fleet.calls("seen")] == [[cluster.url] * 2] * 2
    assert other_maps.annotations("foreign") == {}


def test_a_failover_behind_one_address_costs_no_process(fleet, relay, maps, port):
    with contextlib.ExitStack() as stack:
        primary = stack.enter_context(RedisServer(args=["--repl-diskless-sync-delay", "0"]))
        replica = stack.enter_context(RedisServer(args=["--replicaof", "127.0.0.1", str(primary.port)]))
        old, address = connect(primary.url), relay(primary.url)
        fleet.write(HANDLERS)
        run = fleet.run(redis=address.url, metrics=port.address, lease=6)
        port.wait_until_ready()
        eventually(lambda: connect(replica.url).info()["master_link_status"] == "up")

        old.execute_command("FAILOVER")
        eventually(lambda: "Redis refuses writes" in port.problems())
        assert port.get("/readyz").status == 503
        address.lead_to(replica.url)
        maps.create("a")
        maps.wait_for_state("a", "Ready")
        port.wait_until_ready()
        assert "Killed" not in run.log
