import base64
import json
import socket
import ssl

import pytest
import redis
import urllib3
import yaml

from deploy.tools import CHART, LocalPod, hosts, render, run
from support import KubeError, eventually

pytestmark = pytest.mark.external  # helm

EVERYTHING = {
    "namespaces": ["default"],
    "handlers": {"source": "import oarlock\n", "modules": ["more"]},
    "jobs": {"queues": ["slow", "Odd one: #1"]},
    "web": {"enabled": True, "admission": {"enabled": True, "certSecret": "tls"}, "pod": {"labels": {"a": "b"}}},
    "pod": {"env": [{"name": "A", "value": "b"}], "nodeSelector": {"a": "b"}, "tolerations": [{"operator": "Exists"}]},
    "image": {"tag": 20240101, "pullSecrets": ["pull"]},
    "rbac": {"rules": [{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get"]}]},
    "redis": {"external": {"url": "rediss://:hunter2@localhost", "tlsSecret": "ca"}},
    "monitoring": {part: {"enabled": True} for part in ("serviceMonitor", "alerts", "dashboards")},
    "keda": {"enabled": True, "prometheus": "http://localhost:9090"},
}


@pytest.fixture
def restricted(kube):
    return kube.namespace(labels={"pod-security.kubernetes.io/enforce": "restricted"})


def containers(objects):
    deployments = {name: each for (kind, name), each in objects.items() if kind == "Deployment"}
    return {name: each["spec"]["template"]["spec"]["containers"][0] for name, each in deployments.items()}


@pytest.mark.parametrize(
    ("values", "release", "count"), [({}, "shop", 3), (EVERYTHING, f"1.{'long' * 12}", 5)], ids=["defaults", "all"]
)
def test_the_api_server_accepts_it_as_restricted(kube, restricted, values, release, count):
    objects, pods = render(values, release, restricted), kube.kind("v1", "Pod", restricted)
    assert len(containers(objects)) == count
    for (kind, name), manifest in objects.items():
        if kind in ("ServiceMonitor", "PrometheusRule", "ScaledObject"):
            continue  # other projects' CRDs
        path = kube.kind(manifest["apiVersion"], kind, manifest["metadata"].get("namespace")).path()
        kube.request("POST", path, manifest, fieldValidation="Strict", dryRun="All")
        assert kind == "Secret" or "hunter2" not in json.dumps(manifest)
        if kind == "Deployment":  # the level is enforced on Pods alone
            spec = manifest["spec"]["template"]["spec"]
            assert pods.create(name, spec=spec)["spec"]["containers"][0]["securityContext"]["readOnlyRootFilesystem"]
    with pytest.raises(KubeError, match="PodSecurity"):
        pods.create("root", spec={**spec, "securityContext": {}})


def test_the_optional_parts_fit_the_rest(tmp_path):
    objects = render(EVERYTHING)
    assert {each["image"] for each in containers(objects).values()} == {"oarlock:20240101"}
    assert all(hosts(each["args"]) == {"0.0.0.0"} for each in containers(objects).values())
    scalers = [each["spec"] for (kind, _), each in objects.items() if kind == "ScaledObject"]
    assert len(scalers) == 3
    for scaler in scalers:
        assert "replicas" not in objects["Deployment", scaler["scaleTargetRef"]["name"]]["spec"]
    wanted = objects["ServiceMonitor", "shop-metrics"]["spec"]["selector"]["matchLabels"].items()
    services = {name: each["metadata"]["labels"] for (kind, name), each in objects.items() if kind == "Service"}
    assert [name for name, labels in services.items() if wanted <= labels.items()] == ["shop-metrics"]
    assert {json.loads(text)["uid"] for text in objects["ConfigMap", "shop-dashboards"]["data"].values()} == {
        "oarlock-overview",
        "oarlock-handlers",
    }
    rules = objects["PrometheusRule", "shop-alerts"]["spec"]
    assert all('operator="shop",namespace="ops"' in rule["expr"] for rule in rules["groups"][0]["rules"])
    (tmp_path / "rules.yaml").write_text(yaml.dump(rules))
    run("promtool", "check", "rules", tmp_path / "rules.yaml")


def test_the_kubelet_waits_longer_than_the_command():
    objects = render({"grace": 20, "worker": {"grace": 0}, "jobs": {"queues": ["slow"], "grace": 3_000_000}})
    for part, grace in {"watcher": 20, "worker": 0, "jobs-slow": 3_000_000}.items():
        pod = objects["Deployment", f"shop-{part}"]["spec"]["template"]["spec"]
        assert {"name": "OARLOCK_GRACE", "value": str(grace)} in pod["containers"][0]["env"]
        assert pod["terminationGracePeriodSeconds"] == grace + 10


def test_only_the_operators_pods_may_reach_redis():
    objects = render({"web": {"enabled": True}, "jobs": {"queues": ["slow"]}})
    pods = {name: objects["Deployment", name]["spec"]["template"]["metadata"]["labels"] for name in containers(objects)}

    def chosen(selector):
        return {name for name, labels in pods.items() if selector.items() <= labels.items()}

    policy = objects["NetworkPolicy", "shop-redis"]["spec"]
    assert chosen(policy["podSelector"]["matchLabels"]) == {"shop-redis"}
    assert chosen(policy["ingress"][0]["from"][0]["podSelector"]["matchLabels"]) == pods.keys() - {"shop-redis"}
    assert chosen(objects["Service", "shop-redis"]["spec"]["selector"]) == {"shop-redis"}
    assert chosen(objects["Service", "shop-metrics"]["spec"]["selector"]) == pods.keys() - {"shop-redis"}


def test_rights_from_an_earlier_release_gain_the_lease_once():
    def leases(own, **rbac):
        objects = render({"name": "dns", "namespaces": ["a"], "rbac": {"namespaceRules": {"a": own}, **rbac}})
        (role,) = (each for each in objects.values() if each["kind"] == "Role")
        return [rule for rule in role["rules"] if rule["resources"] == ["leases"]]

    earlier = EVERYTHING["rbac"]["rules"]
    added = leases(earlier)
    assert [(rule["verbs"], rule.get("resourceNames")) for rule in added] == [
        (["create"], None),
        (["get", "update"], ["dns.oarlock.dev"]),
    ]
    assert (leases(earlier + added), leases(earlier, lease=False)) == (added, [])


@pytest.mark.parametrize(("namespaces", "kind"), [([], "ClusterRole"), (["a", "b-*"], "ClusterRole"), (["a"], "Role")])
def test_the_handlers_rules_go_where_the_operator_serves(namespaces, kind):
    objects = render({"namespaces": namespaces, "rbac": EVERYTHING["rbac"]})
    assert {key[0]: each["rules"] for key, each in objects.items() if "rules" in each} == {
        kind: EVERYTHING["rbac"]["rules"]
    }


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("workers.replicas=3", "workers"),
        ("name=Shop", "name"),
        ("worker.args={--grace=300}", "worker.grace"),
        ("pod.env[0].name=OARLOCK_GRACE", "worker.grace"),
        ("keda.worker.min=0", "min"),
        ("keda.enabled=true", "needs keda.prometheus"),
        ("web.admission.enabled=true", "needs web.enabled"),
        ("redis.external.url=a,redis.external.urlSecret=b", "contradicts"),
        ("serviceAccount.create=false", "give serviceAccount.name"),
    ],
)
def test_bad_values_are_refused(setting, message):
    result = run("helm", "template", CHART, "--set", setting, check=False)
    assert result.returncode and message in result.stderr


def test_an_installed_release_handles_objects(kube, cluster, crd, fleet, restricted, name, namespace):
    widgets, gadgets = crd(), crd("gadgets")
    source = fleet.write(
        """
        import oarlock

        @oarlock.on.create(*$widgets)
        def make(spec, body, **_):
            oarlock.info(body, reason="Made", message="{{ .Values }} stays text")
            return spec["size"]

        @oarlock.on.create(*$widgets, queue="slow")
        def pack(**_):
            return "packed"

        @oarlock.on.validate(*$gadgets)
        def check(**_):
            pass
        """,
        widgets=widgets,
        gadgets=gadgets,
    )
    rights = fleet.cli("rbac", source, "-n", namespace, "-o", "values").stdout
    helm = [
        "helm",
        "upgrade",
        "--install",
        name,
        CHART,
        "-n",
        restricted,
        "--kubeconfig",
        cluster.kubeconfig,
        "-f",
        "-",
    ]
    helm += ["--set-file", f"handlers.source={source}", "--set", "web.enabled=true,web.admission.enabled=true"]
    secrets, deployments = kube.kind("v1", "Secret", restricted), kube.kind("apps/v1", "Deployment", restricted)
    run(*helm, input=rights)
    password = secrets.get(f"{name}-redis")["data"]["password"]
    run(*helm, "--set", "jobs.queues={slow}", input=rights)
    assert secrets.get(f"{name}-redis")["data"]["password"] == password
    password = base64.b64decode(password).decode()
    assert password not in json.dumps([deployments.list(), kube.kind("v1", "ConfigMap", restricted).list()])

    server = LocalPod(kube, cluster, fleet, deployments.get(f"{name}-redis"), {})
    server.process.wait_for_log("Ready to accept")
    with pytest.raises(redis.AuthenticationError):
        redis.Redis("127.0.0.1", server.ports["redis"]).ping()
    addresses = {f"{name}-redis:6379": f"127.0.0.1:{server.ports['redis']}"}
    pods = {
        part: LocalPod(kube, cluster, fleet, deployments.get(f"{name}-{part}"), addresses)
        for part in ("watcher", "worker", "jobs-slow", "web")
    }
    widgets.create("a", spec={"size": 3})
    eventually(lambda: widgets.status("a") == {"make": 3, "pack": "packed"}, 120)
    events = kube.kind("v1", "Event", namespace)
    eventually(lambda: "{{ .Values }} stays text" in [event["message"] for event in events.list()])

    for pod in pods.values():
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            eventually(lambda pod=pod, probe=probe: passes(pod, pod.container[probe]))

    # A Service leads nowhere without Pods, so this goes the API server's way by hand.
    configurations = kube.kind("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration")
    client = eventually(lambda: configurations.get(f"{name}.oarlock.dev")["webhooks"][0]["clientConfig"])
    service = kube.kind("v1", "Service", client["service"]["namespace"]).get(client["service"]["name"])
    (target,) = (port["targetPort"] for port in service["spec"]["ports"] if port["port"] == client["service"]["port"])
    trust = ssl.create_default_context(cadata=base64.b64decode(client["caBundle"]).decode())
    with socket.create_connection(("127.0.0.1", pods["web"].ports[target])) as plain:
        trust.wrap_socket(plain, server_hostname=f"{name}-web.{restricted}.svc").close()

    doctor = fleet.cli(
        *("doctor", source, "--strict", "--service-account", f"{restricted}/{name}-operator"), env=pods["worker"].env
    )
    assert "Redis evicts nothing" in doctor.stdout
    assert [pod.process.terminate() for pod in reversed(pods.values())] == [0] * 4
    for text in (password, "no effect", "orbidden", '"error"'):
        assert text not in fleet.log


def passes(pod, probe):
    try:
        if "tcpSocket" in probe:
            socket.create_connection(("127.0.0.1", pod.ports[probe["tcpSocket"]["port"]])).close()
            return True
        url = f"http://127.0.0.1:{pod.ports[probe['httpGet']['port']]}{probe['httpGet']['path']}"
        return urllib3.request("GET", url, retries=False, timeout=30).status == 200
    except (OSError, urllib3.exceptions.HTTPError):
        return False
