"""kopf's loggers and log options, applied to Oarlock's log lines."""

import copy
import enum
import logging
from collections.abc import Mapping
from typing import Any

from oarlock.common import logs
from oarlock.common.resources import Resource
from oarlock.kopf._surface.notices import no_effect

_OBJECTS = logging.getLogger("kopf.objects")


class LogFormat(enum.Enum):
    PLAIN = "plain"
    FULL = "full"
    JSON = "json"


class ObjectLogger(logs.ObjectLogger):
    """A logger for any object, like the one that handlers get."""

    def __init__(self, *, body: Mapping[str, Any], settings: object = None) -> None:
        group, _, version = str(body.get("apiVersion", "")).rpartition("/")
        super().__init__(Resource(group, version, ""), body)


class LocalObjectLogger(ObjectLogger):
    """Its lines are never posted as Events."""

    def __init__(self, *, body: Mapping[str, Any], settings: object = None) -> None:
        # Only lines that name a UID are posted.
        super().__init__(body={**body, "metadata": {**body.get("metadata", {}), "uid": None}})


def follow_kopf_loggers() -> None:
    """Make `kopf.objects` the logger for objects, and `kopf` the parent of the runtime's own."""
    logs.send_objects_to(_OBJECTS)
    _OBJECTS.addFilter(_add_reference)
    runtime = logging.getLogger("oarlock")
    runtime.parent = logging.getLogger("kopf")
    # A level of its own would hide the parent's. Under --verbose it needs one, to keep its DEBUG lines out.
    runtime.setLevel(logging.NOTSET if runtime.level == logging.root.level else runtime.level)


def configure(
    debug: bool | None = None,
    verbose: bool | None = None,
    quiet: bool | None = None,
    log_format: LogFormat | str = LogFormat.FULL,
    log_prefix: bool | None = None,
    log_refkey: str | None = None,
) -> None:
    """Set logging up as the command does, in a program that embeds the operator."""
    if not isinstance(log_format, LogFormat):
        no_effect("A format string for configure()", "set a formatter on the root logger's handler.")
    level = logging.DEBUG if debug or verbose else logging.WARNING if quiet else logging.INFO
    chosen = _OBJECTS.level
    logs.configure(level, "json" if log_format is LogFormat.JSON else "text", internals=bool(debug))
    _OBJECTS.setLevel(chosen)
    follow_kopf_loggers()
    restyle(log_prefix, log_refkey)


def restyle(prefix: bool | None, refkey: str | None) -> None:
    """Change how our log handlers name the object: whether before the message, and under which JSON key."""
    if prefix is None and refkey is None:
        return
    for handler in logging.root.handlers:
        if isinstance(handler.formatter, logs.JsonFormatter):
            handler.setFormatter(_Json(bool(prefix), refkey or "object"))
        elif isinstance(handler.formatter, logs.TextFormatter):
            if refkey:
                no_effect("A log refkey", "it names a field of --log-format json.")
            if prefix is False:
                handler.setFormatter(_Unprefixed())


def _add_reference(record: logging.LogRecord) -> bool:
    """Operators' own formatters look for the object under this name."""
    if "object" in vars(record):
        record.k8s_ref = vars(record)["object"]
    return True


class _Json(logs.JsonFormatter):
    def __init__(self, prefix: bool, refkey: str) -> None:
        super().__init__()
        self._prefix = prefix
        self._refkey = refkey

    def format(self, record: logging.LogRecord) -> str:
        if isinstance(about := vars(record).get("object"), dict):
            record = copy.copy(record)
            vars(record)[self._refkey] = vars(record).pop("object")
            if self._prefix:
                path = "/".join(str(about[key]) for key in ("namespace", "name") if about.get(key))
                record.msg, record.args = f"[{path}] {record.getMessage()}", None
        return super().format(record)


class _Unprefixed(logs.TextFormatter):
    def format(self, record: logging.LogRecord) -> str:
        record = copy.copy(record)
        vars(record).pop("object", None)
        return super().format(record)
