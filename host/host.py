"""Which processes one command keeps on its host."""

import logging

from oarlock.common.options import Options
from oarlock.common.queue.connection import connect
from oarlock.common.queue.leases import Leases
from oarlock.common.queue.store import Store
from oarlock.common.resources import Json
from oarlock.host.code import Code
from oarlock.host.roles.endpoint import observed
from oarlock.host.roles.jobs import JobsRole, pool
from oarlock.host.roles.webhook import WebhookRole
from oarlock.host.roles.worker import WatcherRole, WorkerRole
from oarlock.host.supervision.renewal import Renewer
from oarlock.host.supervision.supervisor import Role, Supervisor
from oarlock.sandbox.redis import RedisServer
from oarlock.web.endpoint import with_spool

logger = logging.getLogger(__name__)


def companions(options: Options, code: Code, needs: Json) -> list[Role]:
    """The roles that `run` and `dev` keep beside the workers. `needs` is a worker's report from `needs_of`."""
    webhook = [WebhookRole(options, code)] if needs["admission"] else []
    watcher = [WatcherRole(options)] if needs["watcher"] else []
    return [*watcher, *webhook, *pool(needs["queues"], options, code, beside_workers=True)]


class Host:
    """Supervised workers and, if `complete`, all else that their handlers need."""

    def __init__(self, options: Options, code: Code, *, complete: bool, role: type[WorkerRole] = WorkerRole) -> None:
        self._options = options = with_spool(options)
        self._code = code
        self._complete = complete
        self._announced = False
        client = connect(options.redis, timeout=min(3.0, options.lease / 3))  # leaves time for a second connection
        renewer = Renewer(Leases(Store(options.name, client)), options.lease)
        self.supervisor = Supervisor(options.grace, renewer)
        self.workers = [
            role(f"worker-{number}", renewer, options, code, self._loaded) for number in range(1, options.processes + 1)
        ]
        for worker in self.workers:
            self.supervisor.add(worker)

    def run(self, private: RedisServer | None = None) -> None:
        """Supervise the processes, and restart the `private` Redis if it dies, until told to stop."""

        def restart_redis() -> None:
            if private and not private.running:
                logger.warning("The private Redis has died. Starting another.")
                private.start()

        with observed(self.supervisor, self._options, worker=len(self.workers), watcher=int(self._complete)):
            self.supervisor.run(restart_redis)

    def reload(self) -> None:
        """Replace each process that has imported the code."""
        for role in self.supervisor.roles:
            if isinstance(role, WorkerRole | JobsRole | WebhookRole):
                self.supervisor.restart(role)

    def _loaded(self, needs: Json) -> None:
        options = self._options
        if not self._announced:
            self._announced = True
            where = ", ".join(options.namespaces) or "all namespaces"
            logger.info(
                "Running %s in %s (processes: %d, threads each: %d).",
                *(options.name, where, options.processes, options.threads),
            )
        if self._complete:
            for role in companions(options, self._code, needs):
                self.supervisor.add(role)
