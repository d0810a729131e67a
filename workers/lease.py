"""A worker process's lease, and its handlers' deadlines, in memory that it shares with its supervisor."""

import mmap
import os
import threading
import time
from typing import NamedTuple

import orjson

from oarlock.common.queue.store import LeaseLost

# Each slot has one writer, so no lock is needed that a killed process could take with it.
_SLOTS = _BY_SUPERVISOR, _BY_WORKER, _BEAT, _KILL_AT, _ENDED = range(5)
_DEADLINE_SIZE = 4096
_SILENCE = 5.0  # seconds without a beat; a process whose threads run gives one a second, or per time-out of Redis


class Lease:
    """Made by the supervisor before it forks. Times are `time.monotonic()`, which all of a host's processes share."""

    def __init__(self, id: str, replica: str, replica_started: float, seconds: float) -> None:
        self.id = id
        self.replica = replica  # the same for all of one supervisor's workers
        self.replica_started = replica_started  # by the wall clock
        self.seconds = seconds
        self.deadlines = Deadlines()
        self._supervisor = os.getpid()
        self._shared = memoryview(mmap.mmap(-1, 8 * len(_SLOTS))).cast("d")

    def extend(self, asked_at: float) -> None:
        """Note a grant from Redis. `asked_at` is taken before the call, so ours runs out first."""
        if self.started and not self.valid():
            return  # its locks may be another worker's by now
        if not self.started:
            self.beat()
        slot = _BY_SUPERVISOR if os.getpid() == self._supervisor else _BY_WORKER
        self._shared[slot] = max(self._shared[slot], asked_at + self.seconds)

    def end(self) -> None:
        """Say that the worker holds nothing any more, so that it may outlive the lease (for its cleanup handlers)."""
        self._shared[_ENDED] = 1

    def valid(self) -> bool:
        return not self.ended and time.monotonic() < self.expires

    def check(self) -> None:
        """Before anything that only a lock's holder may do."""
        if not self.valid():
            raise LeaseLost("the lease has run out")

    def beat(self) -> None:
        """Give the worker's sign of life, about once a second."""
        self._shared[_BEAT] = time.monotonic()

    def ask_replacement(self, kill_after: float) -> None:
        """Ask for a new process once this one exits, and to be killed if it has not in `kill_after` seconds."""
        at = time.monotonic() + kill_after
        self._shared[_KILL_AT] = min(self.kill_at or at, at)

    @property
    def started(self) -> bool:
        return self.expires > 0

    @property
    def ended(self) -> bool:
        return bool(self._shared[_ENDED])

    @property
    def expires(self) -> float:
        return max(self._shared[_BY_SUPERVISOR], self._shared[_BY_WORKER])

    @property
    def last_beat(self) -> float:
        return self._shared[_BEAT]

    @property
    def kill_at(self) -> float | None:
        """When a worker that asked for its replacement is to be killed."""
        return self._shared[_KILL_AT] or None


class Deadline(NamedTuple):
    at: float  # by `time.monotonic()`
    key: str
    token: str
    handler: str


class Deadlines:
    """The time limits of a process's running handlers. The process writes them, and its supervisor reads them.

    The watchdog enforces `time_limit` from a thread, which never runs while a C call holds the GIL. The supervisor
    then steps in.
    """

    def __init__(self) -> None:
        self._shared = mmap.mmap(-1, _DEADLINE_SIZE)  # the earliest, in JSON
        self._running: dict[str, Deadline] = {}
        self._lock = threading.Lock()

    def set(self, key: str, token: str, handler: str, seconds: float | None) -> None:
        if seconds is not None:
            with self._lock:
                self._running[key] = Deadline(time.monotonic() + seconds, key, token, handler)
                self._publish()

    def clear(self, key: str) -> None:
        if key in self._running:
            with self._lock:
                self._running.pop(key, None)
                self._publish()

    def overdue(self, last_beat: float) -> Deadline | None:
        """The earliest deadline, if it has passed and the process is too stuck to enforce it."""
        now = time.monotonic()
        if now - last_beat < _SILENCE:
            return None
        try:
            earliest = Deadline(*orjson.loads(self._shared[:].rstrip(b"\0")))
        except (ValueError, TypeError):  # there is none, or it is being written
            return None
        return earliest if now >= earliest.at else None

    def _publish(self) -> None:
        text = orjson.dumps(tuple(min(self._running.values()))) if self._running else b""
        self._shared[:] = text[:_DEADLINE_SIZE].ljust(_DEADLINE_SIZE, b"\0")
