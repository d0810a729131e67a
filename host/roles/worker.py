"""What each supervised process does. The libraries imported here are loaded once and shared by all of them."""

import logging
import os
import threading
from collections.abc import Callable
from functools import partial

from oarlock._declaring.handlers import Trigger
from oarlock._declaring.registry import Registry
from oarlock.common.errors import UsageError
from oarlock.common.kube.api import Api
from oarlock.common.kube.credentials import Credentials
from oarlock.common.metrics import Metrics
from oarlock.common.options import Options
from oarlock.common.queue.budget import throttle_for
from oarlock.common.queue.connection import connect, wait_until_ready
from oarlock.common.queue.store import LeaseLost, Store
from oarlock.common.resources import Json
from oarlock.host import admission as _admission
from oarlock.host.code import Code
from oarlock.host.supervision.child import Link
from oarlock.host.supervision.renewal import LeasedRole, Renewer
from oarlock.host.supervision.supervisor import Role
from oarlock.host.watching import watching
from oarlock.watcher.service import Watcher
from oarlock.workers.lease import Lease
from oarlock.workers.passes.tickets import queues_of
from oarlock.workers.program.dialect import Dialect
from oarlock.workers.program.program import Program
from oarlock.workers.worker import Companion, Worker

logger = logging.getLogger(__name__)


def needs_of(registry: Registry, options: Options, dialect: Dialect) -> Json:
    """What the handlers need besides workers, as plain data for a supervisor that never imports them."""
    return {
        "watcher": not registry.of(Trigger.LOGIN),  # or else only the workers have credentials, and they watch
        "queues": queues_of(registry, options),
        "admission": _admission.needs_own_process(registry, options.affinity or dialect.affinity),
    }


class WorkerRole(LeasedRole):
    def __init__(self, name: str, renewer: Renewer, options: Options, code: Code, loaded: Callable[[Json], None]):
        super().__init__(name, renewer)
        self._options = options
        self._code = code
        self._loaded = loaded
        self._has_worked = False  # whether an earlier process in this role got through its startup

    def reported(self, message: Json) -> None:
        if "needs" in message:
            self._loaded(message["needs"])
        self._has_worked |= "ready" in message

    def work(self, link: Link, lease: Lease) -> None:
        options = self._options
        registry, dialect, credentials = self._code.load()
        stop = link.catch_stop()
        store = _open_store(options, stop)
        if stop.is_set():
            return
        link.report({"needs": needs_of(registry, options, dialect)})
        program = Program(registry=registry, options=options, dialect=dialect, credentials=credentials, store=store)
        admitting = partial(_admission.in_worker, self._code.webhook)
        meanwhile: list[Companion] = [watching, admitting] if registry.of(Trigger.LOGIN) else [admitting]
        worker = Worker(program, lease, meanwhile=meanwhile, on_ready=lambda: link.report({"ready": True}))
        try:
            worker.run(stop)
        except LeaseLost:
            logger.warning("This process has lost its lease, and ends at once: others may have its objects.")
            os._exit(1)  # without exit hooks, during which its handlers would run on
        except UsageError as error:
            if not self._has_worked:
                raise
            # This code has started before, so the cause may pass, and the other workers must not end over it.
            logger.error("%s", error)
            raise SystemExit(1) from None


class WatcherRole(Role):
    def __init__(self, options: Options) -> None:
        super().__init__("watcher")
        self._options = options

    def main(self, link: Link) -> None:
        credentials = Credentials.load()
        stop = link.catch_stop()
        store = _open_store(self._options, stop)
        if not stop.is_set():
            metrics = Metrics()
            api = Api(credentials, metrics=metrics, throttle=throttle_for(store, self._options.api_qps))
            Watcher(self._options, api, store, metrics).run(stop)


def _open_store(options: Options, stop: threading.Event) -> Store:
    client = connect(options.redis)
    wait_until_ready(client, options.redis, stop)
    return Store(options.name, client)
