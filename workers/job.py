"""The life of one job's process: start up, claim the object, run one pass, release, clean up."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace

import redis

from oarlock.common.errors import UsageError
from oarlock.common.options import Options
from oarlock.common.plan import Affinity, Plan
from oarlock.common.queue.budget import throttle_for
from oarlock.common.queue.claims import Claims, Exchange, Release
from oarlock.common.queue.store import LeaseLost, Store
from oarlock.common.queue.tickets import Stub, TicketQueue
from oarlock.common.spool import Reporter
from oarlock.workers.lease import Lease
from oarlock.workers.passes.flow import Pass
from oarlock.workers.passes.router import Router
from oarlock.workers.program.program import Program, Stopped
from oarlock.workers.runtime import Runtime
from oarlock.workers.seat import Seat, end_job

logger = logging.getLogger(__name__)

_POLL = 0.05
_PATIENCE = 2.0  # seconds to wait for another pass over the object, before the next ticket gets its turn
_AFTER_NOTHING = 1.0  # a new ticket at once could find the same


class Job:
    """`new_program` gives the operator's code, which was imported before the fork and has not started yet."""

    def __init__(
        self, store: Store, queue: str, lease: Lease, options: Options, new_program: Callable[[Options], Program]
    ) -> None:
        self._store = store
        self._tickets = TicketQueue(store, queue)
        self._lease = lease
        self._options = options
        self._new_program = new_program

    def run(self, id: str, key: str, stop: threading.Event) -> None:
        """`stop` ends the waits before the pass. Whenever there is no pass, the workers issue another ticket."""
        stub = self._tickets.stub(key)
        plan = self._store.roster().plans.get(stub.plan) if stub else None
        if stub is None or stub.job != id:
            return
        if plan is None:  # other code has taken over since, and may want something else
            self._tickets.void(key)
            self._store.wake([key])
            return
        options = self._options_for(stub, plan)
        program = self._new_program(options)
        with suppress(Stopped), ExitStack() as ending:
            ending.enter_context(Reporter(options.spool, "job", program.metrics, lambda: "working"))
            ending.callback(program.close)
            program.start(stop, throttle_for(self._store, options.api_qps))
            ending.callback(program.clean_up)
            claims = Claims(self._store, self._lease.id, self._lease.seconds, limit=options.max_concurrency)
            runtime = Runtime(program, self._store, claims, self._lease, job_queue=self._tickets.name)
            runtime.discover()
            _check_code(runtime.catalog.plan, plan, key.partition("/")[0])

            ending.callback(runtime.indices.close)
            runtime.indices.start(runtime)
            while not runtime.indices.complete:
                if stop.wait(_POLL):
                    raise Stopped
            seat = Seat(self._store, claims, self._lease)
            ending.callback(seat.leave)
            if exchange := self._claim(seat, id, key, stop):
                try:
                    seat.release(self._pass(runtime, exchange, plan))
                except LeaseLost:
                    seat.lost()

    def _options_for(self, stub: Stub, plan: Plan) -> Options:
        own = self._options
        return replace(
            own,
            namespaces=plan.namespaces,
            affinity=Affinity.parse(plan.affinity),
            threads=1,
            queue=stub.default_queue,
            max_concurrency=own.max_concurrency or stub.max_concurrency,
            api_qps=own.api_qps or stub.api_qps,
        )

    def _claim(self, seat: Seat, id: str, key: str, stop: threading.Event) -> Exchange | None:
        """Waits out a pause, a new epoch and the fleet's limit, which any other ticket would meet too."""
        free_at = time.monotonic()
        while not stop.is_set():
            exchange = seat.claim(key)
            if exchange and exchange.claims:
                return exchange
            stub = self._tickets.stub(key)
            if stub is None or stub.job != id:
                break
            if self._store.redis.zscore(self._store.keys.running, key) is None:
                free_at = time.monotonic()
            elif time.monotonic() - free_at > _PATIENCE:
                break
            stop.wait(_POLL)
        return None

    def _pass(self, runtime: Runtime, exchange: Exchange, plan: Plan) -> Release:
        claim = exchange.claims[0]
        try:
            self._tickets.void(claim.key)  # it is redeemed: what is due after this pass needs another
            roster = self._store.roster()
        except redis.RedisError:
            return Release(claim, claim.version, after=_AFTER_NOTHING, untouched=True)
        if plan.id not in roster.plans:
            return Release(claim, claim.version, after=0, untouched=True)
        # The job stands in for the workers of the ticket's plan, whatever its own code adds up to.
        generations = {runtime.catalog.plan.id: roster.generations.get(plan.id, "")}
        router = Router(runtime, _end_overrun)
        release = router.handle(claim, replace(roster, plans={}, generations=generations), exchange.feed)
        if release is None:
            end_job()
        router.close()
        # The claim has taken the object out of the queue, where it may have stood for what only workers do:
        # events and daemons. So they get the last word, and only they may forget it.
        soon = _AFTER_NOTHING if release.untouched else 0.0
        if release.state != "Waiting" or release.after is None:
            release.after = soon
        release.forget = False
        return release


def _check_code(ours: Plan, workers: Plan, kind: str) -> None:
    """A pass by code that knows fewer handlers would record the object as settled without them."""
    known = ours.by_kind[kind].handlers if kind in ours.by_kind else ()
    if kind in workers.by_kind and (lacking := set(workers.by_kind[kind].handlers).difference(known)):
        raise UsageError(
            f"The workers have handlers for {kind} that this code lacks: {', '.join(sorted(lacking))}. "
            "Give `oarlock jobs` the same code."
        )


def _end_overrun(overrun: Pass) -> None:
    overrun.subject.logger.warning("This job is killed, to end a handler that has passed its time_limit.")
    end_job()
