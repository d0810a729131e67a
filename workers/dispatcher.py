"""Keeps a worker's threads supplied with claims, and takes their releases back to Redis."""

import logging
import queue
import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Protocol

import redis

from oarlock.common.plan import ANY_LANE
from oarlock.common.queue.claims import Claim, Claims, Release
from oarlock.common.queue.keys import plan_lane
from oarlock.common.queue.roster import Roster
from oarlock.common.queue.store import EpochChanged
from oarlock.workers.appetite import Appetite
from oarlock.workers.lease import Lease
from oarlock.workers.membership import Membership

logger = logging.getLogger(__name__)

_POLL = 1.0  # the longest silence: it bounds how late a lost bell or a changed roster is noticed
_HANDOVER_POLL = 0.05
_CROWDED_POLL = 0.05
_GATHER = 0.06  # the longest that a release waits for others
_GLANCE = 0.015
_RETRY = 0.25
_COMPLAIN_EVERY = 30.0


class Work(Protocol):
    def handle(self, claim: Claim, roster: Roster, feed: int, only_writing: Callable[[], None]) -> Release | None:
        """Run a pass, which may say when it has only its write left. None keeps the lock until this process ends."""

    def vacate(self, shard: str) -> bool:
        """Start to stop whatever runs for a shard between passes, and say whether that is done."""

    def outside_handlers(self) -> int:
        """How many passes are in the runtime's own code, which mostly means waiting for the API server."""


class Dispatcher:
    """One thread talks to Redis for all: each call both releases and claims a batch. Another waits for the bell."""

    def __init__(self, claims: Claims, membership: Membership, lease: Lease, threads: int) -> None:
        self.failure: BaseException | None = None  # what has ended it
        self.drained = False  # it is draining, and nothing that can finish still runs
        self.changed = threading.Event()  # set when it has news for whoever waits on its state
        self.pass_threads: list[threading.Thread] = []  # once it is closed, each ends with its pass
        self._claims = claims
        self._membership = membership
        self._lease = lease
        self._threads = threads
        self._spares = threads // 2  # started when needed, so that a pass's last write keeps no handler from starting
        self._writing: set[str] = set()  # the held objects whose passes have only that left
        self._appetite = Appetite()
        self._work: Work | None = None
        self._held: dict[str, Claim] = {}  # from claim until Redis has confirmed the release
        self._abandoned: set[str] = set()  # held, with no release to come
        self._inbox: queue.SimpleQueue[tuple[Claim, Roster, int] | None] = queue.SimpleQueue()
        self._outbox: deque[Release] = deque()
        self._poke = threading.Event()
        self._hungry = threading.Event()  # the last exchange left threads idle
        self._closed = False
        self._complained_at: float | None = None
        self._courier = threading.Thread(target=self._carry, name="dispatcher", daemon=True)

    def start(self) -> None:
        if self._courier.ident is None:
            self._courier.start()

    def serve(self, work: Work) -> None:
        """Begin to claim."""
        self._have_threads(self._threads, work)
        self._work = work
        threading.Thread(target=self._listen, name="bell", daemon=True).start()
        self.poke()

    def poke(self) -> None:
        self._poke.set()

    def abandon(self, claim: Claim) -> None:
        """Stop waiting for this pass. Its lock is kept until this process has ended."""
        self._abandoned.add(claim.key)
        self.poke()

    @property
    def busy(self) -> bool:
        """Whether a pass runs that has not been abandoned."""
        return not self._held.copy().keys() <= self._abandoned

    def fail(self, failure: BaseException) -> None:
        self.failure = self.failure or failure
        self.changed.set()

    def close(self) -> None:
        self._closed = True
        self._poke.set()
        self._hungry.set()
        for _ in range(self._threads + self._spares):
            self._inbox.put(None)
        if self._courier.is_alive():
            self._courier.join()

    def _carry(self) -> None:
        try:
            while not self._closed:
                self._poke.clear()
                self._lease.beat()
                try:
                    pause = self._exchange()
                except (redis.RedisError, EpochChanged) as error:
                    self._membership.doubt()
                    self._complain(error)
                    self.drained = self._membership.draining and self._held.keys() <= self._abandoned
                    time.sleep(0 if isinstance(error, EpochChanged) else _RETRY)
                else:
                    self._poke.wait(pause)
                    self._gather()
        except BaseException as error:
            self.fail(error)

    def _gather(self) -> None:
        """While it is the API server that holds the passes up, idle threads cost nothing and batches save CPU."""
        work, until = self._work, time.monotonic() + _GATHER
        if work and self._outbox and not self._hungry.is_set():
            while work.outside_handlers() > self._threads // 2 and time.monotonic() < until:
                time.sleep(_GLANCE)

    def _exchange(self) -> float:
        """Returns how long to wait before the next, unless poked."""
        membership, draining = self._membership, self._membership.draining
        membership.state(list(self._held.values()))
        releases = list(self._outbox.copy())
        free = self._threads - len(self._held) + len(releases) + min(len(self._writing), self._spares)
        free = 0 if draining or self._work is None else max(free, 0)
        count = self._appetite.portion(free)
        if free and not (count or releases):
            return _CROWDED_POLL
        exchange = self._claims.exchange(releases, self._lanes(), count)
        if self._complained_at is not None:
            logger.info("Redis answers again.")
            self._complained_at = None
        for release in releases:
            self._outbox.popleft()
            del self._held[release.claim.key]

        # Should this fail, the claims are not yet held, and the next join gives them back.
        changed = membership.follow(exchange.roster_version)
        for claim in exchange.claims:
            self._held[claim.key] = claim
            self._inbox.put((claim, membership.roster, exchange.feed))
        if self._work:
            self._have_threads(len(self._held), self._work)
        if membership.handing_over:
            membership.hand_over(self._vacate)

        if len(exchange.claims) < count:
            self._hungry.set()
        else:
            self._hungry.clear()
        if draining:
            self.drained = self._held.keys() <= self._abandoned and not membership.handing_over
        if changed or draining:
            self.changed.set()
        if changed:
            return 0
        if len(exchange.claims) == count < free:  # more may be due, and only the appetite has held it back
            return 0 if count else _CROWDED_POLL
        pause = _HANDOVER_POLL if membership.handing_over else _POLL
        return min(pause, exchange.next_due) if exchange.next_due is not None and self._hungry.is_set() else pause

    def _lanes(self) -> list[str]:
        return [*self._shared_lanes(), *self._membership.serving]

    def _shared_lanes(self) -> list[str]:
        plan = self._membership.plan
        return [ANY_LANE, plan_lane(plan.id)] if plan else []

    def _vacate(self, shard: str) -> bool:
        stopped = self._work is None or self._work.vacate(shard)
        return stopped and all(claim.key in self._abandoned for claim in self._held.values() if claim.lane == shard)

    def _have_threads(self, count: int, work: Work) -> None:
        while (number := len(self.pass_threads)) < count:
            thread = threading.Thread(target=self._run_passes, args=(work,), name=f"pass-{number}", daemon=True)
            thread.start()
            self.pass_threads.append(thread)

    def _run_passes(self, work: Work) -> None:
        while item := self._inbox.get():
            key, before = item[0].key, time.thread_time()
            try:
                release = work.handle(*item, partial(self._only_writing, key))
            except BaseException as error:
                self.fail(error)
                return
            self._appetite.note(time.thread_time() - before)
            self._writing.discard(key)
            if release:
                self._outbox.append(release)
                self._poke.set()

    def _only_writing(self, key: str) -> None:
        self._writing.add(key)
        self._poke.set()

    def _listen(self) -> None:
        while not self._closed:
            if not self._hungry.wait(_POLL) or self._closed:
                continue
            try:
                lane = self._claims.wait(self._shared_lanes(), _POLL)
                if lane and not self._hungry.is_set():
                    self._claims.pass_on(lane)  # our threads have filled up meanwhile
                elif lane is not None:
                    self._hungry.clear()  # so that this thread rests, and leaves the GIL to the one that claims
                    self._poke.set()
            except redis.RedisError:
                time.sleep(_RETRY)  # the dispatcher's own thread says why

    def _complain(self, error: Exception) -> None:
        now = time.monotonic()
        if isinstance(error, EpochChanged) or (self._complained_at and now - self._complained_at < _COMPLAIN_EVERY):
            return
        logger.warning("Waiting for Redis: %s", error)
        self._complained_at = now
