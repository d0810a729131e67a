"""Calls the index handlers for one object, and puts what they return in their indices."""

import copy
import threading
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from oarlock._declaring.handlers import ErrorsMode, Handler, Trigger
from oarlock._helpers.context import Call
from oarlock.common.logs import ObjectLogger
from oarlock.common.queue.bodies import is_newer
from oarlock.common.resources import Json
from oarlock.workers.program.calls import object_arguments, try_arguments
from oarlock.workers.program.kinds import Kind
from oarlock.workers.program.results import log_failure
from oarlock.workers.program.tables import Table
from oarlock.workers.progress.matching import matches_state
from oarlock.workers.progress.outcome import after_failure, is_ignored
from oarlock.workers.progress.record import BLANK, Entry

if TYPE_CHECKING:
    from oarlock.workers.runtime import Runtime


class Indexer:
    """Any thread but the event loop's may call it. Index handlers run one at a time."""

    def __init__(self, runtime: "Runtime", tables: Mapping[str, Table]) -> None:
        self.versions: dict[str, str] = {}  # key -> the version that was indexed
        self._runtime = runtime
        self._tables = tables
        self._failures: dict[str, dict[str, Entry]] = {}  # key -> index -> why the object is left out
        self._lock = threading.Lock()

    def lacks(self, key: str, body: Json) -> bool:
        return is_newer(body["metadata"]["resourceVersion"], self.versions.get(key, ""))

    def put(self, kind: Kind, key: str, body: Json, *, force: bool = False, only_known: bool = False) -> None:
        """Index an object, if this version is newer than the last."""
        with self._lock:
            if (only_known and key not in self.versions) or not (force or self.lacks(key, body)):
                return
            handlers = kind.of(Trigger.INDEX)
            for id in dict.fromkeys(handler.id for handler in handlers):
                self._update(kind, key, body, [handler for handler in handlers if handler.id == id])
            self.versions[key] = body["metadata"]["resourceVersion"]

    def remove(self, key: str) -> None:
        with self._lock:
            self._failures.pop(key, None)
            if self.versions.pop(key, None):
                for table in self._tables.values():
                    table.remove(key)

    def retries_due(self) -> list[str]:
        now = time.time()
        with self._lock:
            return [key for key, by in self._failures.items() if any(e.next and e.next <= now for e in by.values())]

    def _update(self, kind: Kind, key: str, body: Json, stack: list[Handler]) -> None:
        runtime, handler, now = self._runtime, stack[0], time.time()
        table, entry = self._tables[handler.id], self._failures.get(key, {}).get(handler.id, BLANK)
        if entry.failed or (entry.next or 0) > now:
            return
        logger = ObjectLogger(kind.resource, body)
        arguments = object_arguments(runtime, kind.resource, body, None, copy.copy(runtime.memos.shared), logger)
        self._note(key, handler.id, None)
        try:
            for handler in stack if runtime.dialect.serves(kind.resource, body) else ():
                if matches_state(handler, body, arguments.copy):
                    result = self._call(kind, handler, body, arguments | try_arguments(handler, entry, now))
                    if result is not None:
                        table.put(key, result)
                    return
            table.remove(key)
        except BaseException as error:
            handler = replace(handler, errors=handler.errors or ErrorsMode.IGNORED)
            message, secret = runtime.services.explain(kind.resource, body, error)
            if is_ignored(handler, error):
                what, counted = "keeps what it had for this object", "ignored"
            else:
                table.remove(key)
                entry = after_failure(handler, entry, error, message, now=now, default_backoff=runtime.settings.backoff)
                self._note(key, handler.id, entry)
                until = "for good" if entry.next is None else f"for {entry.next - now:.1f} s"
                what, counted = f"leaves this object out {until}", "failed" if entry.failed else "retrying"
            log_failure(logger, error, f"Index {handler.id!r} failed, and {what}: {message}", secret=secret)
            runtime.metrics.handler_calls.labels(kind.id, handler.id, counted).inc()

    def _call(self, kind: Kind, handler: Handler, body: Json, arguments: dict[str, Any]) -> Any:
        result = self._runtime.loop.invoke(Call(handler, arguments, self._runtime.services, kind.resource, body))
        self._runtime.metrics.handler_calls.labels(kind.id, handler.id, "succeeded").inc()
        return result

    def _note(self, key: str, index: str, failure: Entry | None) -> None:
        if failure:
            self._failures.setdefault(key, {})[index] = failure
        elif key in self._failures:
            self._failures[key].pop(index, None)
            if not self._failures[key]:
                del self._failures[key]
