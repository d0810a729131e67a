"""What a startup handler may change, through its `settings` argument."""

import logging
from dataclasses import dataclass


@dataclass(slots=True)
class Settings:
    finalizer: str | None = None
    """The finalizer's name. By default `<name>.oarlock.dev/finalizer`."""

    backoff: float | None = None
    """Seconds between tries, for handlers that set none. By default it doubles from 1 s to 5 minutes, with jitter."""

    release_after_failure: bool = False
    """Whether an object may go although a delete handler has failed for good."""

    events_level: int | None = logging.WARNING
    """Lines of an object's `logger` from this level up are also posted as Kubernetes Events. None posts none."""
