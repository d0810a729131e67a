"""Daemons."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from oarlock._handlers import Handler
from oarlock.workers.progress.outcome import Outcome

if TYPE_CHECKING:
    from oarlock.workers.runtime import Runtime
    from oarlock.workers.subject import Subject


class Daemons:
    def __init__(self, runtime: "Runtime") -> None: ...

    def would_start(self, subject: "Subject", wanted: Sequence[Handler]) -> bool:
        """Whether `sync` would start one, so that the pass gets a live body first."""
        return False

    def sync(self, subject: "Subject", wanted: Sequence[Handler]) -> list[Outcome]:
        """Show the body to those running, start and stop them, and return what they want written. Never blocks."""
        return []

    def show(self, subject: "Subject") -> None:
        """At the end of a pass: let those running see the body that its writes have led to."""

    def running(self, key: str) -> bool:
        return False

    def vacate(self, shard: str) -> bool:
        """Start to stop a shard's daemons, and say whether they have all ended. Never blocks."""
        return True
