"""What handlers under test import, to log their calls across processes. `support.calls` reads the log."""

import contextlib
import contextvars
import functools
import inspect
import json
import os
import time
import uuid
from collections.abc import Iterable, Mapping
from pathlib import Path

_current = contextvars.ContextVar("the logged call's arguments")


def logged(*arguments):
    """Log a handler's start and end. `@logged("old", "new")` also keeps those arguments' values."""
    if arguments and callable(arguments[0]):
        return logged()(arguments[0])

    def decorate(function):
        @functools.wraps(function)
        def plain(*args, **kwargs):
            with _call(function.__name__, kwargs, arguments):
                return function(*args, **kwargs)

        @functools.wraps(function)
        async def asynchronous(*args, **kwargs):
            with _call(function.__name__, kwargs, arguments):
                return await function(*args, **kwargs)

        return asynchronous if inspect.iscoroutinefunction(function) else plain

    return decorate


def record(handler, body=None, /, **values):
    """Log an instant, about `body`, or else the object of the logged call around it, or else `name=`."""
    entry = _entry(handler, {**values, **_current.get({})} if body is None else {"body": body}, values)
    _append({**entry, "end": entry["start"]})


def wait_for(gate, timeout=120):
    """Block until the test calls `fleet.open(gate)`."""
    deadline = time.monotonic() + timeout
    while not is_open(gate):
        if time.monotonic() > deadline:
            raise TimeoutError(f"the gate {gate} was never opened")
        time.sleep(0.02)


def is_open(gate):
    return Path(os.environ["CALLLOG"]).with_name(f"gate-{gate}").exists()


@contextlib.contextmanager
def _call(handler, kwargs, arguments):
    entry = _entry(handler, kwargs, {key: kwargs.get(key) for key in arguments})
    _append(entry)
    token, failure = _current.set(kwargs), None
    try:
        yield
    except BaseException as error:
        failure = repr(error)
        raise
    finally:
        _current.reset(token)
        _append({"id": entry["id"], "end": time.time(), "error": failure})


def _entry(handler, kwargs, values):
    body = kwargs.get("body") or {}
    metadata = body.get("metadata", {})
    return {
        "id": uuid.uuid4().hex,
        "handler": handler,
        **{key: metadata.get(key, kwargs.get(key)) for key in ("name", "namespace", "uid")},
        "version": int(metadata["resourceVersion"]) if metadata.get("resourceVersion") else None,
        "spec": body.get("spec"),
        "retry": kwargs.get("retry"),
        "pid": os.getpid(),
        "start": time.time(),
        "values": values,
    }


def _append(entry):
    # One write to a file opened for appending, so that processes never interleave their lines.
    descriptor = os.open(os.environ["CALLLOG"], os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    try:
        os.write(descriptor, json.dumps(entry, default=_plain).encode() + b"\n")
    finally:
        os.close(descriptor)


def _plain(value):
    if isinstance(value, Mapping):
        return dict(value)
    return list(value) if isinstance(value, Iterable) else str(value)
