"""The errors with which a handler says how it failed."""

import math

from oarlock.common.errors import OarlockError, UsageError


class TemporaryError(OarlockError):
    """Try again in `delay` seconds."""

    def __init__(self, msg: object = None, delay: float | None = 60) -> None:
        super().__init__("" if msg is None else msg)
        if delay is not None and not (isinstance(delay, int | float) and math.isfinite(delay)):
            raise UsageError(f"TemporaryError's delay= must be a number of seconds, not {delay!r}.")
        self.delay = None if delay is None else max(delay, 0)  # a time that has passed means "now"


class PermanentError(OarlockError):
    """Do not try again until the object is edited."""


class HandlerTimeoutError(PermanentError):
    """The handler's `timeout=` has run out."""


class HandlerRetriesError(PermanentError):
    """The handler's `retries=` have run out."""


class AdmissionError(PermanentError):
    """Refuses an admission request, with this message and HTTP status code."""

    def __init__(self, message: str | None = "", code: int | None = 500) -> None:
        super().__init__(message)
        self.code = code


class LoginError(OarlockError):
    """No credentials for the API server could be had."""
