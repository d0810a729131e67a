"""Reads Redis on behalf of HTTP requests, which share the answers and never have to wait for a silent server."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Generic, TypeVar

import redis

from oarlock.common.errors import OarlockError
from oarlock.common.threads import submit

logger = logging.getLogger(__name__)

T = TypeVar("T")

_LONGEST_READ = 2.0  # seconds for which the previous answer stands in for a read that has not returned


class RedisAway(OarlockError):
    """Redis could not be read. The message is a sentence for whoever is on call."""

    @classmethod
    def over(cls, error: object) -> "RedisAway":
        text = str(error).rstrip(".")
        refused = isinstance(error, redis.ReadOnlyError) or text.startswith(("NOREPLICAS", "MISCONF"))
        return cls(f"Redis {'refuses writes' if refused else 'does not answer'}: {text}.")


class Lookout(Generic[T]):
    """Calls `read` only when asked, in one thread at a time, and keeps its answer for `fresh` seconds."""

    def __init__(self, read: Callable[[], T], fresh: float = 0.5) -> None:
        self._read = read
        self._fresh = fresh
        self._lock = threading.Lock()
        self._latest: Future[T] | None = None
        self._earlier: Future[T] | None = None
        self._began = self._ended = 0.0

    def look(self, patience: float = 5.0) -> T:
        """The latest answer, waited for up to `patience` seconds. Raises `RedisAway`."""
        with self._lock:
            if self._latest is None or (self._latest.done() and time.monotonic() - self._ended > self._fresh):
                self._earlier, self._began = self._latest, time.monotonic()
                self._latest = submit("lookout", self._fetch)
            latest, earlier, began = self._latest, self._earlier, self._began
        try:
            return latest.result(patience)
        except TimeoutError:
            if earlier and time.monotonic() - began < _LONGEST_READ:
                return earlier.result()
            raise RedisAway.over("timed out") from None

    def _fetch(self) -> T:
        try:
            return self._read()
        except (redis.RedisError, OSError) as error:
            raise RedisAway.over(error) from None
        except Exception as error:
            logger.exception("What Redis holds could not be read.")
            raise RedisAway(f"What Redis holds could not be read ({type(error).__name__}).") from None
        finally:
            self._ended = time.monotonic()
