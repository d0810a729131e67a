"""A worker's place in the fleet: its lease, its view of the roster, and its shards."""

import logging
import time
from collections.abc import Callable, Sequence

from oarlock.common.plan import SINGLE_SHARD, Plan
from oarlock.common.queue.claims import Claim, Claims
from oarlock.common.queue.roster import Member, Roster
from oarlock.common.queue.store import LeaseLost, Store
from oarlock.workers.lease import Lease

logger = logging.getLogger(__name__)


class Membership:
    """Other threads may set `plan` and `draining`, and read. Only the dispatcher's thread calls the methods."""

    def __init__(self, store: Store, claims: Claims, lease: Lease, *, threads: int, single: bool) -> None:
        self.plan: Plan | None = None  # none until the startup handlers have run
        self.draining = False
        self.roster = Roster()
        self.owned: frozenset[str] = frozenset()
        self.serving: frozenset[str] = frozenset()  # those of them that it is not handing over
        self._store = store
        self._claims = claims
        self._lease = lease
        self._threads = threads
        self._single = single
        self._wanted: frozenset[str] = frozenset()
        self._since = time.time()
        self._stated: Member | None = None
        self._followed: int | None = None  # the version of the roster that `_wanted` rests on

    def doubt(self) -> None:
        """A call to Redis has failed, so it may not know what we hold."""
        self._stated = None

    def state(self, held: Sequence[Claim]) -> None:
        """Join, if Redis has yet to hear what is true of us now."""
        plan = self.plan
        role = "draining" if self.draining else "worker" if plan else "standby"
        member = Member(self._lease.replica, self._since, self._threads, plan.id if plan else "", role)
        if member == self._stated:
            return
        if self._lease.started and not self._lease.valid():
            raise LeaseLost("the lease has run out")
        asked_at, epoch = time.monotonic(), self._claims.epoch
        self._claims.join(member, plan, held, self.owned)
        self._lease.extend(asked_at)
        if epoch and epoch != self._claims.epoch:
            logger.warning("Redis was emptied or replaced. Claims wait for one lease, while everything is listed anew.")
        self._stated = member
        self._followed = None

    def follow(self, roster_version: int) -> bool:
        """Catch up with the roster, and take the shards that are ours and free. Returns whether it had changed."""
        if roster_version == self._followed:
            return False
        roster = self._store.roster()
        version = roster.version
        if self.draining:
            self._wanted = frozenset()
        else:
            self._wanted = frozenset({SINGLE_SHARD} if self._single else roster.share(self._claims.worker))
        if free := self._wanted - roster.shards.keys():
            self.owned |= self._claims.trade_shards(take=free)
            roster = self._store.roster()
        self.roster, self._followed = roster, version
        self.serving = self.owned & self._wanted
        return True

    def hand_over(self, vacate: Callable[[str], bool]) -> None:
        """Give up each shard that is no longer ours, once `vacate` says that nothing of it runs here."""
        if vacated := {shard for shard in self.owned - self.serving if vacate(shard)}:
            self.owned -= vacated
            self._claims.trade_shards(give=vacated)

    @property
    def handing_over(self) -> bool:
        return self.owned != self.serving
