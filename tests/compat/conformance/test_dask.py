"""dask-kubernetes as it is published, on three worker processes.

It is never scaled down, since that calls the Dask scheduler, and no Pod runs here.
"""

import hashlib
import os
import re
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
import yaml

from oarlock.sandbox.programs import cache_directory
from support import eventually

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def packages():
    """A cached folder for PYTHONPATH, so that the tests' own environment stays as it is pinned."""
    pins = HERE / "dask-requirements.txt"
    key = hashlib.sha256(pins.read_bytes() + sysconfig.get_config_var("SOABI").encode()).hexdigest()[:12]
    folder = cache_directory() / f"dask-kubernetes-{key}"
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            target = Path(scratch, "packages")
            install = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--python", sys.executable]
            subprocess.run([*install, "--no-deps", "--target", target, "-r", pins], check=True)
            with suppress(OSError):  # another test process was quicker
                target.rename(folder)
    return folder


@pytest.fixture(scope="module")
def manifest(packages, kube):
    operator = packages / "dask_kubernetes" / "operator"
    for path in (operator / "deployment/helm/dask-kubernetes-operator/crds").glob("*.yaml"):
        crd = kube.create(yaml.safe_load(path.read_text()))
        eventually(lambda crd=crd: kube.kind("kubernetes.dask.org/v1", crd["spec"]["names"]["kind"]).list() is not None)
    return yaml.safe_load((operator / "controller/tests/resources/simplecluster.yaml").read_text())


@pytest.mark.timeout(400)
@pytest.mark.parametrize(("affinity", "working"), [(None, 1), ("object", 3)], ids=["default", "spread"])
def test_a_cluster_is_made_scaled_and_kept_through_a_restart(
    kube, fleet, namespace, packages, manifest, affinity, working
):
    clusters, groups = (kube.kind("kubernetes.dask.org/v1", k, namespace) for k in ("DaskCluster", "DaskWorkerGroup"))
    deployments, services = kube.kind("apps/v1", "Deployment", namespace), kube.kind("v1", "Service", namespace)
    path = [str(packages), str(HERE / "operators"), fleet.environment()["PYTHONPATH"]]
    fleet.env = {"PYTHONPATH": os.pathsep.join(path)}

    def start():
        modules = ["loopback_only", "dask_kubernetes.operator.controller"]
        process = fleet.run(module=modules, processes=3, affinity=affinity, redis=None)  # nothing outlives a restart
        eventually(lambda: len(re.findall("Standing by|Handling .* threads", process.log)) >= 3, 180)
        return process

    def uids(component):
        found = deployments.list(labelSelector=f"dask.org/component={component}")
        return {body["metadata"]["uid"] for body in found}

    def scaled_to(replicas):
        fleet.wait_for_log(f"Scaled worker group simple-default up to {replicas} workers")
        eventually(lambda: clusters.state("simple") == groups.state("simple-default") == "Ready")
        return uids("worker")

    first = start()
    assert len(re.findall("Handling .* threads", first.log)) == working
    kube.create(manifest, namespace)
    two, scheduler = scaled_to(2), uids("scheduler")
    assert (len(two), len(scheduler)) == (2, 1)
    assert [body["metadata"]["name"] for body in services.list()] == ["simple-scheduler"]

    clusters.patch("simple", spec={"worker": {"replicas": 5}})
    five = scaled_to(5)
    assert len(five) == 5
    assert two < five

    assert first.terminate() == 0
    second = start()
    clusters.patch("simple", spec={"worker": {"replicas": 6}})  # which shows that both objects have had their passes
    six = scaled_to(6)
    assert (len(six), uids("scheduler"), len(services.list())) == (6, scheduler, 1)
    assert five < six
    assert not re.search("Creating Dask cluster|Successfully adopted|up to [25] workers", second.log)
    assert not fleet.calls("outside")
