"""A worker's place in the fleet: its lease, its view of the roster, and its shards."""

import logging
import math
import time
from collections.abc import Callable, Sequence

from oarlock.common.plan import SINGLE_SHARD, Plan
from oarlock.common.queue.claims import Claim, Claims
from oarlock.common.queue.roster import Member, Roster
from oarlock.common.queue.store import EpochChanged, Store
from oarlock.workers.daemons.manager import Daemons
from oarlock.workers.lease import Lease

logger = logging.getLogger(__name__)


class Membership:
    """Other threads may set `plan`, `daemons` and `draining`, and read. Only the dispatcher calls the methods."""

    def __init__(self, store: Store, claims: Claims, lease: Lease, *, threads: int, single: bool) -> None:
        self.plan: Plan | None = None  # none until the startup handlers have run
        self.daemons: Daemons | None = None  # likewise
        self.draining = False
        self.roster = Roster()
        self.owned: frozenset[str] = frozenset()
        self.serving: frozenset[str] = frozenset()  # those of them that it is not handing over
        self._store = store
        self._claims = claims
        self._lease = lease
        self._threads = threads
        self._single = single
        self._since = time.time()
        self._paused = False
        self._stated: Member | None = None
        self._pinned_in = ""  # the last epoch that was told where our daemons run
        self._followed: int | None = None  # the version of the roster that `serving` rests on
        self._review_at = math.inf  # when to follow it again, changed or not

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
        if self._lease.started:
            self._lease.check()
        asked_at, epoch = time.monotonic(), self._claims.epoch
        self._claims.join(member, plan, held, self.owned)
        self._lease.extend(asked_at)
        if epoch and epoch != self._claims.epoch:
            logger.warning("Redis was emptied or replaced. Claims wait for one lease, while everything is listed anew.")
        self._restore_pins()
        self._stated = member
        self._followed = None

    def follow(self, roster_version: int) -> bool:
        """Catch up with the roster, and take the shards that are ours and free. Returns whether it had changed."""
        if roster_version == self._followed and time.monotonic() < self._review_at:
            return False
        roster = self._store.roster()
        self._mention_pause()
        version, hold = roster.version, self._hold_left()
        self._review_at = time.monotonic() + hold if hold else math.inf
        if self.draining:
            wanted: set[str] = set()
        elif hold:  # others have yet to state that they live, and which shards they have
            wanted = set(self.serving)
        else:
            wanted = {SINGLE_SHARD} if self._single else roster.share(self._claims.worker)
        # A hand-over is never called off. Its memos may be gone, and only a new tenure has the objects resumed.
        self.serving &= wanted
        if free := wanted - roster.shards.keys():
            taken = self._claims.trade_shards(take=free)
            self.owned |= taken
            self.serving |= taken
            roster = self._store.roster()
        self.roster, self._followed = roster, version
        return True

    def hand_over(self, vacate: Callable[[str], bool]) -> None:
        """Give up each shard that is no longer ours, once `vacate` says that nothing of it runs here."""
        if vacated := {shard for shard in self.owned - self.serving if vacate(shard)}:
            self.owned -= vacated
            self._claims.trade_shards(give=vacated)

    @property
    def handing_over(self) -> bool:
        """A shard with an abandoned daemon does not count: it goes with this process."""
        return bool(self.owned - self.serving - (self.daemons.stuck if self.daemons else frozenset()))

    def _mention_pause(self) -> None:
        """A pause and its end each change the roster's version."""
        paused = bool(self._store.redis.hexists(self._store.keys.epoch, "paused"))
        if paused and not self._paused:
            logger.warning("The fleet is paused. No pass starts until `oarlock resume`.")
        elif self._paused and not paused:
            logger.info("The fleet is no longer paused.")
        self._paused = paused

    def _hold_left(self) -> float:
        """Seconds for which a new epoch still holds claims. Raises if the roster just read may be another epoch's."""
        with self._store.redis.pipeline(transaction=False) as pipe:
            (epoch, until), (seconds, micros) = pipe.hmget(self._store.keys.epoch, "id", "hold_until").time().execute()
        if epoch != self._claims.epoch.encode():
            raise EpochChanged
        return max(float(until) / 1000 - float(seconds + micros / 1e6), 0.0)

    def _restore_pins(self) -> None:
        epoch = self._claims.epoch
        if self._pinned_in != epoch and self.daemons and (pins := self.daemons.pins()):
            rows = [{"key": p.key, "name": p.name, "lane": p.lane, "version": p.version} for p in pins]
            self._store.run(
                "pin", {"worker": self._claims.worker, "epoch": epoch, "pins": rows}, [p.body for p in pins]
            )
        self._pinned_in = epoch
