"""A whole operator in the threads of someone else's process: what `oarlock run` does, without its supervisor."""

import asyncio
import dataclasses
import logging
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import redis

from oarlock._arguments.views import Memo
from oarlock._declaring.handlers import Trigger
from oarlock._declaring.registry import Registry
from oarlock.common.errors import UsageError
from oarlock.common.kube.credentials import Credentials
from oarlock.common.options import Options
from oarlock.common.queue.connection import connect, wait_until_ready
from oarlock.common.queue.leases import Leases, process_id
from oarlock.common.queue.store import LeaseLost, Store
from oarlock.host.watching import watching
from oarlock.sandbox.redis import RedisServer
from oarlock.web import endpoint
from oarlock.web.admission.service import serving
from oarlock.workers.lease import Lease
from oarlock.workers.program.dialect import Dialect
from oarlock.workers.program.program import Program
from oarlock.workers.worker import Worker

logger = logging.getLogger(__name__)


@dataclass
class Embedded:
    registry: Registry
    options: Options
    dialect: Dialect
    memo: Any = None
    settings: Any = None

    def run(self, loop: asyncio.AbstractEventLoop, stop: threading.Event, on_ready: Callable[[], None]) -> None:
        """Block until `stop` is set and everything has ended. Async handlers run on `loop`."""
        self._check()
        credentials = self._credentials()
        memo = Memo() if self.memo is None else self.memo
        replica, started = secrets.token_hex(6), time.time()
        with ExitStack() as ending:
            private = None if self.options.redis else ending.enter_context(RedisServer(unix=True))
            options = dataclasses.replace(self.options, redis=private.url) if private else self.options
            options = ending.enter_context(endpoint.embedded(options))
            client = ending.enter_context(connect(options.redis, timeout=min(3.0, options.lease / 3)))
            wait_until_ready(client, options.redis, stop)
            store = Store(options.name, client)
            while not stop.is_set():
                program = Program(
                    registry=self.registry,
                    options=options,
                    dialect=self.dialect,
                    credentials=credentials,
                    store=store,
                    loop=loop,
                    memo=memo,
                    settings=self.settings,
                )
                lease = Lease(process_id(), replica, started, options.lease)
                worker = Worker(program, lease, meanwhile=[watching, serving], on_ready=on_ready)
                with _renewing(Leases(store), lease, private):
                    _work(worker, program, stop)

    def _check(self) -> None:
        if not self.registry.handlers:
            raise UsageError("There are no handlers. Import the modules that declare them first.")
        queued = self.options.queue or any(handler.queue for handler in self.registry.handlers)
        if queued and not self.options.redis:
            raise UsageError("Handlers with a queue= need `oarlock jobs`. Set OARLOCK_REDIS for both, and start it.")

    def _credentials(self) -> Credentials | None:
        try:
            credentials = Credentials.load()
        except UsageError:
            if self.registry.of(Trigger.LOGIN):
                return None
            raise
        credentials.install()
        return credentials


def _work(worker: Worker, program: Program, stop: threading.Event) -> None:
    """One lease's worth. This process is not ours to end, so whatever still runs after it is waited for."""
    lost = False
    try:
        worker.run(stop)
    except LeaseLost:
        lost = True
        logger.warning("The lease is lost. The operator starts again once its running handlers have returned.")
    worker.join(stop)
    if lost and program.started:
        program.clean_up()  # as startup will run again


@contextmanager
def _renewing(leases: Leases, lease: Lease, private: RedisServer | None) -> Iterator[None]:
    """Nothing is handed back at the end: a worker that has drained does that, and otherwise handlers still run."""
    ended = threading.Event()

    def renew() -> None:
        while not ended.wait(lease.seconds / 10):
            if private and not private.running:
                logger.warning("The private Redis has died. Starting another.")
                private.start()
            asked_at = time.monotonic()
            with suppress(redis.RedisError):  # the worker says so
                if lease.valid() and leases.renew([lease.id], lease.seconds):
                    lease.extend(asked_at)

    thread = threading.Thread(target=renew, name="lease", daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
