"""The life of one worker process: stand by, start up, work, drain, clean up."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress

import redis

from oarlock._arguments.stopping import DaemonStoppingReason
from oarlock.common.plan import SINGLE_SHARD
from oarlock.common.queue.budget import throttle_for
from oarlock.common.queue.claims import Claims
from oarlock.common.queue.leases import Leases
from oarlock.common.queue.store import Store
from oarlock.common.spool import Reporter
from oarlock.workers.dispatcher import Dispatcher
from oarlock.workers.lease import Lease
from oarlock.workers.membership import Membership
from oarlock.workers.passes.flow import Pass
from oarlock.workers.passes.router import Router
from oarlock.workers.program.probes import probing
from oarlock.workers.program.program import Program, Stopped
from oarlock.workers.runtime import Runtime

logger = logging.getLogger(__name__)

_GLANCE = 0.1
_REDISCOVER = 30.0
_REDISCOVER_MISSING = 1.0


class Worker:
    def __init__(
        self, program: Program, *, store: Store, lease: Lease, on_ready: Callable[[], None] | None = None
    ) -> None:
        options = program.options
        self._program = program
        self._store = store
        self._lease = lease
        self._on_ready = on_ready
        self._single = program.affinity.mode == "single"
        self._claims = Claims(store, lease.id, lease.seconds, limit=options.max_concurrency)
        self._membership = Membership(store, self._claims, lease, threads=options.threads, single=self._single)
        self._dispatcher = Dispatcher(self._claims, self._membership, lease, options.threads)
        # What else the process does from its startup until it has drained, such as serving admission.
        self.meanwhile: Callable[[Runtime], AbstractContextManager[object]] = nullcontext
        self._state = "starting"  # for its health
        self._overran = False  # a handler that cannot be stopped is still running

    def run(self, stop: threading.Event) -> None:
        """Work until `stop` is set, or this process must be replaced.

        Raises `UsageError`, and `LeaseLost`, after which nothing more may run under this lease.
        """
        program = self._program
        reporter = Reporter(program.options.spool, "worker", program.metrics, lambda: self._state)
        with reporter, suppress(Stopped), ExitStack() as ending:
            ending.callback(program.close)
            ending.callback(self._dispatcher.close)
            if self._single:
                self._stand_by(stop)
            program.start(stop, throttle_for(self._store, program.options.api_qps))
            self._state = "standby"  # ready, or a rolling update would never stop the predecessor
            program.dialect.wait_for_predecessor(program.api, stop, program.options.namespaces)
            self._state = "starting"

            runtime = Runtime(program, self._store, self._claims, self._lease)
            router = Router(runtime, self._replace_process)
            ending.callback(router.close)
            ending.callback(program.indices.close)
            ending.callback(runtime.daemons.close)
            self._membership.daemons = runtime.daemons
            with self.meanwhile(runtime):
                if not stop.is_set():
                    with probing(program, reporter):
                        self._work(runtime, router, stop)
                self._state = "stopping"
                self._drain(runtime, stop)
            if self._overran:
                self._lease.ask_replacement(program.options.grace)
            program.clean_up()

    def join(self, stop: threading.Event) -> None:
        """After `run`, in a process that goes on: wait for the handlers and daemons that still run, or for `stop`."""
        daemons, threads = self._membership.daemons, self._dispatcher.pass_threads
        while any(thread.is_alive() for thread in threads) or (daemons and daemons.any_alive()):
            if stop.wait(_GLANCE):
                return

    def _stand_by(self, stop: threading.Event) -> None:
        self._dispatcher.start()
        said = False
        while SINGLE_SHARD not in self._membership.serving:
            if not said and SINGLE_SHARD in self._membership.roster.shards:
                logger.info("Standing by: with --affinity single, one process works at a time.")
                self._state, said = "standby", True
            self._glance()
            if stop.is_set():
                raise Stopped
        self._state = "starting"

    def _work(self, runtime: Runtime, router: Router, stop: threading.Event) -> None:
        catalog = runtime.catalog
        runtime.discover()
        self._membership.plan = catalog.plan
        self._dispatcher.start()
        self._dispatcher.poke()
        finished = threading.Event()
        threading.Thread(target=self._rediscover, args=(runtime, finished), name="discovery", daemon=True).start()
        try:
            runtime.indices.start(runtime)
            serving = False
            while not (stop.is_set() or self._overran or runtime.daemons.stuck):
                if not serving and self._lease.started and runtime.indices.complete:
                    serving = True
                    self._dispatcher.serve(router)
                    self._state = "working"
                    runtime.metrics.max_passes.set(runtime.options.threads)
                    kinds = ", ".join(catalog.plan.by_kind) or "nothing yet"
                    logger.info("Handling %s with %d threads.", kinds, runtime.options.threads)
                    if self._on_ready:
                        self._on_ready()
                self._glance()
            if runtime.daemons.stuck:
                logger.warning("This process is replaced, to end an abandoned daemon whose object has to move.")
                self._lease.ask_replacement(runtime.options.grace)
        finally:
            finished.set()

    def _rediscover(self, runtime: Runtime, finished: threading.Event) -> None:
        catalog = runtime.catalog
        try:
            while not finished.wait(_REDISCOVER_MISSING if catalog.plan.missing else _REDISCOVER):
                runtime.discover()
                self._membership.plan = catalog.plan
                self._dispatcher.poke()
        except BaseException as error:
            self._dispatcher.fail(error)

    def _drain(self, runtime: Runtime, stop: threading.Event) -> None:
        """Let the running passes finish, then hand everything back."""
        if not self._lease.started:
            return
        runtime.exiting.set(DaemonStoppingReason.OPERATOR_EXITING)
        runtime.daemons.stop_all()
        self._membership.draining = True
        self._dispatcher.poke()
        while self._overran and self._dispatcher.busy and not stop.is_set():
            self._glance()  # the others have done nothing wrong, so no grace period hurries them
        deadline = time.monotonic() + self._program.options.grace
        while not (drained := self._dispatcher.drained and runtime.daemons.idle) and time.monotonic() < deadline:
            self._glance()
        if not drained:
            logger.warning("The grace period is over, and handlers are still running. They will be run again.")
        elif not (self._overran or runtime.daemons.stuck):
            self._dispatcher.close()
            with suppress(redis.RedisError):  # the supervisor tries again
                Leases(self._store).leave(self._lease.id)
            self._lease.end()

    def _replace_process(self, overrun: Pass) -> None:
        """A thread cannot be stopped, so the process goes, once its other handlers have finished."""
        overrun.subject.logger.warning("This process is replaced, to end a handler that has passed its time_limit.")
        self._overran = True
        self._dispatcher.abandon(overrun.subject.claim)

    def _glance(self) -> None:
        self._dispatcher.changed.wait(_GLANCE)
        self._dispatcher.changed.clear()
        if self._dispatcher.failure:
            raise self._dispatcher.failure
