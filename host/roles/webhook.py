"""The supervised process that serves admission handlers."""

import logging
import threading
import time
from contextlib import ExitStack, suppress

from oarlock._declaring.handlers import Trigger
from oarlock.common.errors import UsageError
from oarlock.common.metrics import Metrics
from oarlock.common.options import Options
from oarlock.common.queue.claims import Claims
from oarlock.common.queue.connection import connect
from oarlock.common.queue.store import Store
from oarlock.common.resources import Json
from oarlock.common.spool import Reporter
from oarlock.host.code import Code
from oarlock.host.supervision.child import Link
from oarlock.host.supervision.supervisor import Role
from oarlock.web.admission.service import admission_handlers, serving
from oarlock.workers.lease import Lease
from oarlock.workers.program.program import Program, Stopped
from oarlock.workers.runtime import Runtime

logger = logging.getLogger(__name__)


class WebhookRole(Role):
    """It takes no lease and does not wait for Redis, so that the cluster's writes go on when Redis is away."""

    def __init__(self, options: Options, code: Code) -> None:
        super().__init__("webhook")
        self._options = options
        self._code = code
        self._has_served = False  # by an earlier process in this role
        self._serving = False  # only ever set in the child
        self._patient = bool(code.webhook and code.webhook.dev)  # a refusal waits for the next save

    def reported(self, message: Json) -> None:
        self._has_served = True

    def refused(self, message: str) -> None:
        if not self._patient:
            raise UsageError(message)
        logger.error("No admission handler is served: %s", message)

    def main(self, link: Link) -> None:
        try:
            self._run(link)
        except UsageError as error:
            if not self._has_served or self._patient:
                raise
            # It has started before, so the cause may pass, and the workers beside it must not end over it.
            logger.error("%s", error)
            raise SystemExit(1) from None

    def _run(self, link: Link) -> None:
        registry, dialect, credentials = self._code.load()
        stop = link.catch_stop()
        if not admission_handlers(registry):
            logger.warning("The code has no admission handlers, so no webhook is served.")
            with Reporter(self._options.spool, self.name, Metrics(), lambda: "standby"):
                stop.wait()
            return
        program = Program(
            registry=registry, options=self._options, dialect=dialect, credentials=credentials, metrics=Metrics()
        )

        def state() -> str:
            ready = self._serving and program.indices.complete
            return "stopping" if stop.is_set() else "working" if ready else "starting"

        with suppress(Stopped), ExitStack() as ending:
            ending.enter_context(Reporter(self._options.spool, self.name, program.metrics, state))
            ending.callback(program.close)
            program.start(stop)
            ending.callback(program.clean_up)
            self._serve(program, link, stop)

    def _serve(self, program: Program, link: Link, stop: threading.Event) -> None:
        options = self._options
        store = Store(options.name, connect(options.redis))
        lease = Lease(self.name, self.name, time.time(), options.lease)  # never asked for, as nothing is claimed here
        runtime = Runtime(program, store, Claims(store, lease.id, lease.seconds), lease)
        indexed = bool(program.registry.of(Trigger.INDEX))
        with ExitStack() as ending:
            if indexed:
                runtime.catalog.refresh()
                runtime.indices.start(runtime)
                ending.callback(runtime.indices.close)
            ending.enter_context(serving(runtime, self._code.webhook))
            self._serving = True
            link.report({"serving": True})
            while not stop.wait(1 if runtime.catalog.plan.missing else 30):
                if indexed:
                    runtime.catalog.refresh()
