"""A worker's side of `queue=`: it sees that each object with such a handler due has one ticket."""

import time
from contextlib import suppress
from typing import TYPE_CHECKING

import redis

from oarlock.workers.progress.agenda import Wait

if TYPE_CHECKING:
    from oarlock.common.queue.tickets import TicketQueue
    from oarlock.workers.runtime import Runtime

_BRIEF = 5.0  # seconds in a served queue that are not worth showing on the object
_FIRST_RECHECK = 2.0
_LONGEST_RECHECK = 30.0  # each recheck is a pass, and a backlog may be long


class Tickets:
    """Called only under the object's lock."""

    def __init__(self, runtime: "Runtime") -> None:
        self._runtime = runtime
        names = {handler.queue for handler in runtime.program.registry.handlers} | {runtime.options.queue}
        self._queues = {name: _open(runtime, name) for name in names if name}

    def issue(self, key: str, queue: str, name: str = "") -> Wait:
        """See that an RQ job for the object exists. The wait is `brief` at first, if someone serves the queue."""
        tickets, options, now = self._queues[queue], self._runtime.options, time.time()
        stub = tickets.issue(
            key,
            f"{key.partition('/')[0]} {name}",
            now,
            plan=self._runtime.catalog.plan.id,
            default_queue=options.queue,
            max_concurrency=options.max_concurrency,
            api_qps=options.api_qps,
        )
        waited = now - stub.since
        recheck = min(max(waited / 2, _FIRST_RECHECK), _LONGEST_RECHECK)
        if not tickets.is_served():
            return Wait(f"waiting in the queue {queue}, which no `oarlock jobs` serves", recheck)
        return Wait(f"waiting for its turn in the queue {queue}", recheck, brief=waited < _BRIEF)

    def withdraw(self, key: str) -> None:
        """Redis is about to forget the object."""
        with suppress(redis.RedisError):  # a ticket that stays is void, and goes when its turn comes
            for tickets in self._queues.values():
                if stub := tickets.stub(key):
                    tickets.void(key)
                    tickets.remove(stub.job)


def _open(runtime: "Runtime", name: str) -> "TicketQueue":
    from oarlock.common.queue.tickets import TicketQueue  # RQ, which a fleet without queues need not hold

    return TicketQueue(runtime.store, name)
