"""Runs the website operator on a throwaway cluster, with a watcher and two workers, and checks what it does.

It uses private modules, so it is no model for your own code: for that, see website/test_website.py.
"""

import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import orjson

from oarlock import OarlockError, Resource
from oarlock.common.kube.api import Api
from oarlock.common.kube.credentials import Credentials
from oarlock.sandbox.cluster import Cluster
from oarlock.sandbox.processes import ProcessGroup
from oarlock.sandbox.redis import RedisServer

EXAMPLE = Path(__file__).resolve().parent / "website"
PATIENCE = 120

WEBSITES = Resource("web.example.dev", "v1", "websites")
DEPLOYMENTS = Resource("apps", "v1", "deployments")
SERVICES = Resource("", "v1", "services")
INGRESSES = Resource("networking.k8s.io", "v1", "ingresses")
NAMESPACE = "demo"
HEADINGS = ("WEBSITE", "STATE", "DEPLOYMENT", "SERVICE", "INGRESS")


class WrongOutcome(Exception):
    pass


class Fleet:
    """The processes of one operator, as they would run in separate Pods."""

    def __init__(self, kubeconfig, redis_url):
        self.env = {key: value for key, value in os.environ.items() if not key.startswith("OARLOCK_")}
        self.env |= {"KUBECONFIG": str(kubeconfig), "OARLOCK_REDIS": redis_url, "OARLOCK_NAME": "website"}
        self.group = ProcessGroup()
        self.processes = {}

    def start(self, title, *arguments):
        command = [sys.executable, "-m", "oarlock", *arguments, "--log-format=json"]
        self.processes[title] = self.group.spawn(command, self.group.directory / title, env=self.env)
        print(f"   {title:<9} oarlock {' '.join(map(str, arguments)).replace(str(EXAMPLE), 'examples/website')}")

    def log(self, title):
        return (self.group.directory / title).read_text(errors="replace")

    def calls(self):
        """(time, website, worker, message) for each line of the logs that is about a Website."""
        return sorted(
            (line["timestamp"], line["object"]["name"], title, line["message"])
            for title in self.processes
            for text in self.log(title).split("\n")[:-1]
            if text.startswith("{") and "object" in (line := orjson.loads(text))
            if line["message"].startswith("Handler ")
        )

    def wait_for(self, wanted, look):
        deadline = time.monotonic() + PATIENCE
        while (found := look()) != wanted:
            exited = [title for title, process in self.processes.items() if process.poll() is not None]
            if exited or time.monotonic() > deadline:
                cause = f"{exited[0]} has exited" if exited else f"expected {wanted}, but found {found}"
                logs = (f"--- {title}\n{self.log(title)[-3000:]}" for title in self.processes)
                raise WrongOutcome("\n".join([f"{cause}.", *logs]))
            time.sleep(0.1)

    def close(self):
        try:
            for process in self.processes.values():
                process.terminate()
            for process in self.processes.values():
                with suppress(subprocess.TimeoutExpired):
                    process.wait(10)
        finally:
            self.group.close()


def table(api):
    """A row for each Website, and for each child that has lost its Website."""
    sites, deployments, services, ingresses = (
        {item["metadata"]["name"]: item for items, _ in api.pages(resource, NAMESPACE) for item in items}
        for resource in (WEBSITES, DEPLOYMENTS, SERVICES, INGRESSES)
    )
    states = {name: site["metadata"].get("annotations", {}) for name, site in sites.items()}
    columns = [
        {name: annotations.get("website.oarlock.dev/state") for name, annotations in states.items()},
        {
            name: f"{item['spec']['replicas']} x {item['spec']['template']['spec']['containers'][0]['image']}"
            for name, item in deployments.items()
        },
        {name: f"port {item['spec']['ports'][0]['port']}" for name, item in services.items()},
        {name: item["spec"]["rules"][0]["host"] for name, item in ingresses.items()},
    ]
    return {name: [column.get(name) or "-" for column in columns] for name in sorted(set().union(*columns))}


def play(api, fleet):
    expected = {}
    shown = []

    def check(calls):
        """Wait for the expected objects and exactly these handler calls, and show them."""
        fleet.wait_for(expected, lambda: table(api))
        fleet.wait_for(sorted(calls), lambda: sorted(call[1] for call in fleet.calls() if call not in shown))
        for call in [call for call in fleet.calls() if call not in shown]:
            shown.append(call)
            print(f"   {call[2]:<9} {call[1]:<7} {call[3].partition(':')[0]}")
        print()
        for row in (HEADINGS, *((name, *cells) for name, cells in table(api).items())):
            print("   {:<9} {:<7} {:<16} {:<9} {}".format(*row))

    names = ["blog", "docs", "forum", "mail", "shop", "wiki"]
    step("Creating six Websites")
    for name in names:
        spec = {"image": "nginx:1.27", "host": f"{name}.example.dev"}
        site = {"apiVersion": WEBSITES.api_version, "kind": "Website", "metadata": {"name": name}, "spec": spec}
        api.request("POST", WEBSITES.path(NAMESPACE), body=site)
        expected[name] = ["Ready", "1 x nginx:1.27", "port 80", f"{name}.example.dev"]
    check(names)

    step("Editing: shop gets three replicas, blog a new image, docs loses its host, and wiki gets an invalid one")
    edits = {"shop": {"replicas": 3}, "blog": {"image": "nginx:1.28"}, "docs": {"host": None}, "wiki": {"host": "?"}}
    for name, spec in edits.items():
        api.patch(WEBSITES, NAMESPACE, name, {"spec": spec})
    expected["shop"][1], expected["blog"][1] = "3 x nginx:1.27", "1 x nginx:1.28"
    expected["docs"][3], expected["wiki"][0] = "-", "Failed"
    check(edits)

    step("Correcting wiki, and deleting forum and mail")
    api.patch(WEBSITES, NAMESPACE, "wiki", {"spec": {"host": "kb.example.dev"}})
    expected["wiki"] = ["Ready", "1 x nginx:1.27", "port 80", "kb.example.dev"]
    for name in ("forum", "mail"):
        api.request("DELETE", WEBSITES.path(NAMESPACE, name))
        del expected[name]
    check(["wiki", "forum", "mail"])
    return len(shown)


def step(title):
    print(f"\n== {title}")


def main():
    with ExitStack() as ending:
        step("Starting etcd, kube-apiserver and Redis on loopback")
        cluster, redis = ending.enter_context(Cluster()), ending.enter_context(RedisServer(unix=True))
        api = ending.enter_context(closing(Api(Credentials.load(kubeconfig=str(cluster.kubeconfig)))))
        namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}}
        api.request("POST", "/api/v1/namespaces", body=namespace)
        cluster.apply(EXAMPLE / "crd.yaml")
        print(f"   Kubernetes {api.request('GET', '/version')['gitVersion']} at {cluster.url}")

        step("Starting the operator")
        fleet = ending.enter_context(closing(Fleet(cluster.kubeconfig, redis.url)))
        fleet.start("watcher", "watcher")
        for worker in ("worker-a", "worker-b"):  # with one thread each, so that even six objects are spread
            fleet.start(worker, "worker", EXAMPLE / "operator.py", "--threads=1")
        for title, sign in {"worker-a": "Handling", "worker-b": "Handling", "watcher": "Watching"}.items():
            fleet.wait_for(True, lambda title=title, sign=sign: sign in fleet.log(title))

        calls = play(api, fleet)
        step("Cleaning up")
    print(f"   All went as expected: {calls} changes, each handled once.")


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        main()
    except KeyboardInterrupt:
        print("\nInterrupted. Everything has been stopped and removed.", file=sys.stderr)
        sys.exit(130)
    except (WrongOutcome, OarlockError) as error:
        sys.exit(f"The demo failed: {error}")
