"""A worker's real parts with no server behind them: any call to the API server or Redis is refused."""

import socket
import threading
import time

import orjson

import oarlock
from oarlock.common.kube.credentials import Credentials
from oarlock.common.names import Names
from oarlock.common.options import Options
from oarlock.common.queue.claims import Claim, Claims
from oarlock.common.queue.connection import connect
from oarlock.common.queue.marks import Marks
from oarlock.common.queue.store import Store
from oarlock.common.resources import Resource
from oarlock.workers.daemons.manager import Daemons
from oarlock.workers.indices.follower import Follower
from oarlock.workers.lease import Lease
from oarlock.workers.passes.flow import Pass
from oarlock.workers.passes.tickets import Tickets
from oarlock.workers.program.dialect import Dialect
from oarlock.workers.program.kinds import Kind, with_dependencies
from oarlock.workers.program.program import Program
from oarlock.workers.runtime import Runtime
from oarlock.workers.subject import Subject

WIDGETS = Resource("example.dev", "v1", "widgets", "Widget")
NAMES = Names.of("offline", WIDGETS)


def widget(version=1, spec=None, **metadata):
    metadata = {"name": "a", "namespace": "team", "uid": "u", "resourceVersion": str(version), **metadata}
    return {"apiVersion": WIDGETS.api_version, "kind": WIDGETS.kind, "metadata": metadata, "spec": spec or {"size": 1}}


class Offline:
    """Declare handlers with `on`, then make a `subject`, or `run` a whole pass."""

    def __init__(self):
        self.calls = []  # the ids of the handlers that have run
        self.resource = WIDGETS
        self._port = socket.socket()  # bound and not listening, so it refuses, and nothing else can take it
        self._port.bind(("127.0.0.1", 0))
        address = "{}:{}".format(*self._port.getsockname())
        options = Options("offline", f"redis://{address}")
        store = Store(options.name, connect(options.redis))
        self.program = Program(
            registry=oarlock.Registry(),
            options=options,
            dialect=Dialect(),
            credentials=Credentials(oarlock.Login(server=f"http://{address}"), None),
            store=store,
        )
        self.program.start(threading.Event())
        self.lease = Lease("worker", "replica", 0.0, 600.0)
        self.lease.extend(time.monotonic())
        self._runtime = Runtime(self.program, self.lease, Claims(store, "worker", 600.0), Follower(self.program))

    def close(self):
        self.program.close()
        self._port.close()

    def on(self, decorator, id, action=lambda **_: None, **options):
        def handler(**arguments):
            self.calls.append(id)
            return action(**arguments)

        decorator("example.dev", "v1", "widgets", id=id, registry=self.program.registry, **options)(handler)

    def subject(self, body=None, notes=b"", marks=(), crashes=0):
        body = body or widget()
        version = body["metadata"]["resourceVersion"]
        key, text = f"{WIDGETS.id}/u", orjson.dumps(body)
        claim = Claim(key, "1", "team/a", "any", "fresh", version, text, notes, Marks(marks), crashes, 0.0, None)
        kind = Kind(self.resource, with_dependencies(self.program.registry.handlers), NAMES)
        return Subject(self._runtime, kind, claim, "first")

    def run(self, *arguments, **options):
        """The release of one pass over such a subject."""
        return self.run_over(self.subject(*arguments, **options))

    def run_over(self, subject):
        return Pass(subject, Daemons(self.program), Tickets(self.program, ()), lambda _: None).run()
