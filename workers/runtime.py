"""What all passes in one process share."""

from collections.abc import Hashable

from oarlock._declaring.handlers import Trigger
from oarlock.common.kube.discovery import Discovery
from oarlock.common.logs import ObjectLogger
from oarlock.common.queue.claims import Claims
from oarlock.common.queue.store import Store
from oarlock.workers.daemons.manager import Daemons
from oarlock.workers.lease import Lease
from oarlock.workers.passes.tickets import Tickets
from oarlock.workers.program.kinds import Catalog
from oarlock.workers.program.program import Program
from oarlock.workers.program.stopped import Signal

_MOST_WARNINGS = 10_000


class Runtime:
    """Made once the program has started. `job_queue` is the RQ queue whose job this process is running, if any."""

    def __init__(
        self, program: Program, store: Store, claims: Claims, lease: Lease, job_queue: str | None = None
    ) -> None:
        self.program = program
        self.store = store
        self.claims = claims
        self.lease = lease
        self.job_queue = job_queue

        self.options = program.options
        self.settings = program.settings
        self.dialect = program.dialect
        self.api = program.api
        self.metrics = program.metrics
        self.loop = program.loop
        self.memos = program.memos
        self.indices = program.indices
        self.services = program.services

        self.discovery = Discovery(self.api)
        self.exiting = Signal(self.loop.loop)  # what timers get as `stopped`
        self.daemons = Daemons(self)
        self.tickets = Tickets(self)
        handlers = [*program.registry.handlers, *self.services.bind(self)]
        self.catalog = Catalog(handlers, self.discovery, self.options, program.affinity, self.settings.finalizer)
        self._warned: set[Hashable] = set()

    def discover(self) -> None:
        """Find the kinds that the handlers are for now, and start their metrics."""
        self.catalog.refresh()
        for kind in self.catalog.kinds.values():
            self.metrics.expect_passes(kind.id, {h.id for h in kind.handlers if h.trigger is not Trigger.INDEX})

    def warn_once(self, log: ObjectLogger, about: Hashable, message: str) -> None:
        if about not in self._warned and len(self._warned) < _MOST_WARNINGS:
            self._warned.add(about)
            log.warning("%s", message)
