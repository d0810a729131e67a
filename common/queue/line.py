"""The queue's frequent commands, sent straight on a connection.

redis-py's layers for retries, parsing and pooling take as long as such a command does, and a change meets four on its
way to a handler.
"""

import os
import time
from collections import deque
from typing import Any

import redis

_LOAN = 1.0  # seconds; then the pool looks again at whether a connection is open, and leads to the primary
_CONNECTION_FOR = ("EVALSHA",) if redis.VERSION < (5, 3) else ()  # older pools want a command's name, and ignore it


class Line:
    """Safe to share between threads, and across a fork."""

    def __init__(self, pool: Any) -> None:
        self._pool = pool
        self._idle: deque[tuple[Any, float]] = deque()  # with when each is due back; appends and pops are atomic

    def command(self, *words: str | bytes | float) -> Any:
        connection, _ = loan = self._borrow()
        try:
            connection.send_command(*words)
            return connection.read_response()
        except redis.ResponseError:
            raise
        except BaseException:
            connection.disconnect()  # or a late reply would answer the next call; not every release sees to that
            loan = connection, 0.0
            raise
        finally:
            self._idle.append(loan)

    def _borrow(self) -> tuple[Any, float]:
        now = time.monotonic()
        while True:
            try:
                connection, due = self._idle.pop()
            except IndexError:
                return self._pool.get_connection(*_CONNECTION_FOR), now + _LOAN
            if connection.pid != os.getpid():
                continue  # the parent's
            if now < due:
                return connection, due
            self._pool.release(connection)
