"""Lets code in a worker's process, such as the test kit's, learn how each handler call has ended."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from oarlock._declaring.handlers import Handler
from oarlock.common.resources import Resource


class Ending(NamedTuple):
    """A call whose patch is refused ends twice, with the same `started`: as a success, then as a failure."""

    resource: Resource
    handler: Handler
    arguments: Mapping[str, Any]
    started: float
    outcome: str  # as in the metrics
    retry: int = 0
    error: str | None = None


OBSERVERS: list[Callable[[Ending], None]] = []
"""Each is called in the pass's thread, before the outcome is written, and must not raise."""
