"""Indices."""

from typing import TYPE_CHECKING, Any

from oarlock._registry import Registry

if TYPE_CHECKING:
    from oarlock.workers.runtime import Runtime


class Indices:
    def __init__(self, registry: Registry) -> None:
        self.views: dict[str, Any] = {}  # the handlers' arguments
        self.complete = True  # until then, nothing is claimed

    def start(self, runtime: "Runtime") -> None:
        """Begin to fill them. Never blocks."""

    def catch_up(self, feed: int) -> None:
        """Block until they are as new as this position of the feed. Called before each pass."""

    def close(self) -> None: ...
