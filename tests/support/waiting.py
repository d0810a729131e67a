"""Waiting on conditions."""

import inspect
import time


def eventually(condition, timeout=60, *, message=None):
    """Return the first truthy value of `condition()`. A failed assertion or a missing key or object means not yet."""
    __tracebackhide__ = True
    deadline, pause = time.monotonic() + timeout, 0.02
    while True:
        cause = None
        try:
            if value := condition():
                return value
            last = f"returned {value!r}"
        except (AssertionError, LookupError) as error:
            cause, last = error, f"raised {error!r}"
        if time.monotonic() >= deadline:
            raise AssertionError(f"Not within {timeout} s: {message or _source(condition)}\nIt last {last}") from cause
        time.sleep(pause)
        pause = min(pause * 1.5, 0.25)


def consistently(condition, seconds=1.0):
    """Fail if `condition()` is ever falsy in that time: for showing that something does not happen."""
    __tracebackhide__ = True
    deadline = time.monotonic() + seconds
    while value := condition():
        if time.monotonic() >= deadline:
            return
        time.sleep(0.1)
    raise AssertionError(f"Did not hold for {seconds} s: {_source(condition)}\nIt returned {value!r}")


def _source(function):
    try:
        return inspect.getsource(function).strip()
    except (OSError, TypeError):
        return repr(function)
