"""Tickets."""

from typing import TYPE_CHECKING

from oarlock.workers.progress.agenda import Wait

if TYPE_CHECKING:
    from oarlock.workers.runtime import Runtime


class Tickets:
    def __init__(self, runtime: "Runtime") -> None: ...

    def issue(self, key: str, queue: str) -> Wait:
        """See that an RQ job for the object exists. The wait is `brief` if someone serves the queue."""
        raise NotImplementedError
