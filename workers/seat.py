"""A job's place in the fleet: its lease, and its one claim."""

import logging
import os
import signal
import threading
import time
from collections.abc import Sequence
from typing import NoReturn

import redis

from oarlock.common.queue.claims import Claim, Claims, Exchange, Release
from oarlock.common.queue.leases import Leases
from oarlock.common.queue.roster import Member
from oarlock.common.queue.store import EpochChanged, LeaseLost, Store
from oarlock.workers.lease import Lease

logger = logging.getLogger(__name__)

_GLANCE = 0.05
_RETRY = 0.1


def end_job() -> NoReturn:
    """Kill this process and its children. It leads their process group."""
    os.killpg(os.getpid(), signal.SIGKILL)
    os._exit(1)


class Seat:
    """The RQ worker renews the lease. This joins again after a wipe, and ends the job if the lease is lost."""

    def __init__(self, store: Store, claims: Claims, lease: Lease) -> None:
        self._store = store
        self._claims = claims
        self._lease = lease
        self._member = Member(lease.replica, time.time(), role="job")
        self._held: list[Claim] = []
        self._joined = False
        self._turn = threading.Lock()  # a join must not come between a claim and its entry in `_held`
        threading.Thread(target=self._attend, name="seat", daemon=True).start()
        threading.Thread(target=self._guard, name="lease", daemon=True).start()

    def claim(self, key: str) -> Exchange | None:
        """One try. None if Redis did not answer."""
        return self._exchange(key=key)

    def release(self, release: Release) -> None:
        """Tries for as long as the lease lasts."""
        while not self._exchange([release]):
            time.sleep(_RETRY)

    def leave(self) -> None:
        with self._turn:
            self._lease.end()
            try:
                Leases(self._store).leave(self._lease.id)
            except redis.RedisError as error:
                logger.debug("The RQ worker will hand the lease back: %s", error)

    def _exchange(self, releases: Sequence[Release] = (), key: str | None = None) -> Exchange | None:
        with self._turn:
            if self._lease.ended:
                return None
            try:
                if not self._joined:
                    asked_at = time.monotonic()
                    self._claims.join(self._member, held=self._held)
                    self._lease.extend(asked_at)
                    self._joined = True
                exchange = self._claims.claim(key) if key else self._claims.exchange(releases)
            except (redis.RedisError, EpochChanged):
                self._joined = False  # Redis may not know what we hold
                return None
            except LeaseLost:
                self.lost()
            self._held = [] if releases else self._held + exchange.claims
            return exchange

    def lost(self) -> NoReturn:
        logger.warning("This job has lost its lease, and ends at once: others may have its object.")
        end_job()

    def _attend(self) -> None:
        """An empty exchange finds out about a new epoch."""
        pause = min(self._lease.seconds / 5, 1.0)
        while not self._lease.ended:
            time.sleep(pause if self._joined else _RETRY)
            if self._lease.started:
                self._exchange()

    def _guard(self) -> None:
        """The RQ worker kills a little earlier than this, unless it is frozen."""
        lease = self._lease
        while not lease.ended:
            lease.beat()
            if lease.started and time.monotonic() >= lease.expires - 2 * _GLANCE:
                self.lost()
            time.sleep(_GLANCE)
