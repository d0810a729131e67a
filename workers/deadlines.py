"""The time limits of a process's running handlers, where its supervisor can see them.

The watchdog enforces `time_limit` from a thread, which never runs while a C call holds the GIL. This is for that case.
"""

import mmap
import threading
import time
from typing import NamedTuple

import orjson

_SIZE = 4096
_SILENCE = 5.0  # seconds without a beat; a process whose threads run gives one a second, or per time-out of Redis


class Deadline(NamedTuple):
    at: float  # by `time.monotonic()`
    key: str
    token: str
    handler: str


class Deadlines:
    """Made before the fork. The child writes, and its supervisor reads."""

    def __init__(self) -> None:
        self._shared = mmap.mmap(-1, _SIZE)  # the earliest, in JSON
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
        """One that has passed in a process that is in no state to deal with it."""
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
        self._shared[:] = text[:_SIZE].ljust(_SIZE, b"\0")
