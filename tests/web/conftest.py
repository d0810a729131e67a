import contextlib
import os
import shutil
from types import SimpleNamespace

import pytest
import urllib3
from prometheus_client.parser import text_string_to_metric_families

from oarlock.common.queue.claims import Claims, Release
from oarlock.common.queue.connection import connect
from oarlock.common.queue.intake import Intake, Push
from oarlock.common.queue.keys import Scope
from oarlock.common.queue.roster import Member
from oarlock.common.queue.store import Store
from oarlock.sandbox.processes import ProcessGroup
from support import eventually, free_port


class Port:
    """A free port, and a client for whatever comes to listen there."""

    def __init__(self):
        self.number = free_port()
        self.address = f"127.0.0.1:{self.number}"
        self.url = f"http://{self.address}"

    def get(self, path, method="GET", **options):
        try:
            return urllib3.request(method, self.url + path, retries=False, timeout=60, **options)
        except urllib3.exceptions.HTTPError as error:
            raise AssertionError(error) from None  # which `eventually` takes for not yet

    def samples(self):
        families = text_string_to_metric_families(self.get("/metrics").data.decode())
        return [sample for family in families for sample in family.samples]

    def value(self, name, **labels):
        """The sum of the series with these labels. None if there is none."""
        found = [s.value for s in self.samples() if s.name == f"oarlock_{name}" and labels.items() <= s.labels.items()]
        return sum(found) if found else None

    def problems(self):
        return "\n".join(self.get("/healthz").json()["problems"])

    def wait_until_ready(self):
        eventually(lambda: self.get("/readyz").status == 200)


@pytest.fixture
def port():
    return Port()


@pytest.fixture
def other_port():
    return Port()


@pytest.fixture
def staged(name, redis_server):
    """A private Redis, filled through the queue's own scripts as a watcher and a worker would."""
    store = Store(name, connect(redis_server.url))
    intake, claims = Intake(store, 600), Claims(store, "node-1", 600)
    intake.lead()
    claims.join(Member("node", 0))

    def push(names, **options):
        items = [Push(name, f"team/{name}", "1", "any", b"{}") for name in names]
        intake.push(Scope("widgets.example.dev"), items, **options)

    def settle(outcomes):
        """From each object's name to its state and reason."""
        names = list(outcomes)
        for first in range(0, len(names), 500):
            push(names[first : first + 500])
            held = claims.exchange([], ["any"], 500).claims
            ends = [(claim, *outcomes[claim.name.removeprefix("team/")]) for claim in held]
            claims.exchange([Release(claim, "1", state=state, reason=reason) for claim, state, reason in ends])

    return SimpleNamespace(store=store, intake=intake, claims=claims, push=push, settle=settle)


class Browser:
    """As much of the WebDriver protocol as the tests need."""

    def __init__(self, driver):
        self._driver, self._session = driver, ""
        # No name resolves, so the browser stays on loopback.
        switches = ["--headless", "--no-sandbox", "--disable-dev-shm-usage", "--window-size=1280,1500"]
        switches += ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        wanted = {"goog:chromeOptions": {"args": switches}, "goog:loggingPrefs": {"browser": "ALL"}}
        self._session = "/" + self.call("", {"capabilities": {"alwaysMatch": wanted}})["sessionId"]

    def call(self, path, body=None, method="POST"):
        reply = self._driver.get(f"/session{self._session}{path}", method, json=body)
        assert reply.status == 200, reply.data
        return reply.json()["value"]

    def open(self, url):
        self.call("/url", {"url": url})

    def run(self, script, *args):
        return self.call("/execute/sync", {"script": script, "args": args})

    def texts(self, selector):
        return self.run("return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)", selector)

    def click(self, selector):
        self.call(f"{self._find(selector)}/click", {})

    def type(self, selector, text):
        self.call(f"{self._find(selector)}/value", {"text": text})

    def prefer(self, scheme):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.call("/goog/cdp/execute", {"cmd": "Emulation.setEmulatedMedia", "params": {"features": features}})

    def complaints(self):
        return [entry["message"] for entry in self.call("/se/log", {"type": "browser"})]

    def _find(self, selector):
        (id,) = self.call("/element", {"using": "css selector", "value": selector}).values()
        return f"/element/{id}"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    if not (program := shutil.which("chromedriver")):
        verdict = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        verdict("There is no chromedriver on PATH. On Debian, install chromium and chromium-driver.")
    folder, driver = tmp_path_factory.mktemp("browser"), Port()
    with contextlib.closing(ProcessGroup()) as group:
        group.spawn([program, f"--port={driver.number}"], folder / "driver.log")
        eventually(lambda: driver.get("/status").status == 200)
        browser = Browser(driver)
        yield browser
        browser.call("", method="DELETE")
