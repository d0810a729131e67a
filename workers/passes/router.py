"""Decides whether a claimed object is this code's to handle, and if so runs its pass."""

import logging
from collections.abc import Callable

from oarlock.common.kube.namespaces import matches
from oarlock.common.plan import ANY_LANE
from oarlock.common.queue.claims import Claim, Release
from oarlock.common.queue.keys import plan_lane
from oarlock.common.queue.roster import Roster
from oarlock.common.queue.store import LeaseLost
from oarlock.workers.passes.flow import Overran, Pass
from oarlock.workers.passes.watchdog import Watchdog
from oarlock.workers.runtime import Runtime
from oarlock.workers.subject import Subject

logger = logging.getLogger(__name__)

_AFTER_A_FAULT = 10.0


class Router:
    """`on_overrun` is as for `Watchdog`."""

    def __init__(self, runtime: Runtime, on_overrun: Callable[[Pass], None]) -> None:
        self._runtime = runtime
        self._watchdog = Watchdog(runtime, on_overrun)

    def handle(
        self, claim: Claim, roster: Roster, feed: int, only_writing: Callable[[], None] | None = None
    ) -> Release | None:
        """None if a handler has passed its `time_limit`. Raises only `LeaseLost`."""
        runtime = self._runtime
        plan, kind = runtime.catalog.plan, runtime.catalog.kinds.get(claim.kind)
        namespace = claim.name.rpartition("/")[0] or None
        if claim.lane == ANY_LANE and (len(roster.plans) > 1 or plan.id not in roster.plans):
            servers = roster.servers(claim.kind, namespace)
            if servers and plan.id not in servers and plan.id in roster.plans:
                return Release(claim, claim.version, after=0, untouched=True, lane=plan_lane(servers[-1]))
        if kind is None or not matches(plan.namespaces, namespace):
            # No live code wants it. If some comes, the change of plans queues it again.
            return Release(claim, claim.version, untouched=True, forget=True, gone="dead" in claim.marks)

        try:
            runtime.indices.catch_up(feed)
            running = Pass(Subject(runtime, kind, claim, roster.generation(claim.lane, plan.id)), only_writing)
            with self._watchdog.watching(running):
                return running.run()
        except Overran:
            return None
        except LeaseLost:
            raise
        except Exception:
            logger.exception("The pass over %s %s failed, and is tried again shortly.", claim.kind, claim.name)
            return Release(claim, claim.version, after=_AFTER_A_FAULT, untouched=True)

    def vacate(self, shard: str) -> bool:
        stopped = self._runtime.daemons.vacate(shard)
        if stopped:
            self._runtime.memos.drop_shard(shard)
        return stopped

    def outside_handlers(self) -> int:
        return sum(running.attempt is None for running in self._watchdog.passes)

    def close(self) -> None:
        self._watchdog.close()
