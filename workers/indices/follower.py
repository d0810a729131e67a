"""Keeps this process's indices current: a snapshot of what the watcher has put in Redis, then its feed."""

import logging
import threading
import time
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

import orjson
import redis

from oarlock._declaring.handlers import Trigger
from oarlock._declaring.registry import Registry
from oarlock.common.errors import OarlockError
from oarlock.common.kube.errors import ApiError
from oarlock.common.kube.namespaces import matches
from oarlock.common.plan import PlannedKind
from oarlock.common.queue.keys import FORMAT
from oarlock.common.queue.store import BATCH
from oarlock.common.resources import Json
from oarlock.workers.indices.indexer import Indexer
from oarlock.workers.program.kinds import Kind
from oarlock.workers.program.tables import Table

if TYPE_CHECKING:
    from oarlock.workers.runtime import Runtime

logger = logging.getLogger(__name__)

_RETRY = 0.2
_BLOCK_MS = 500
_QUIET = 3.0  # seconds of waiting that are not worth a warning
_REMIND = 30.0
_ARGUMENTS = {"annotations", "body", "labels", "logger", "memo", "meta", "name", "namespace", "patch", "resource"}
_ARGUMENTS |= {"param", "retry", "runtime", "spec", "started", "status", "uid"}


class _NotYet(OarlockError):
    """Redis does not hold everything."""


class Indices:
    def __init__(self, registry: Registry) -> None:
        self._tables = {handler.id: Table() for handler in registry.of(Trigger.INDEX)}
        self.views: dict[str, Any] = {id: table.view for id, table in self._tables.items()}  # the handlers' arguments
        self.complete = not self._tables  # they have been filled; until then, nothing is claimed
        self._follower: _Follower | None = None
        for id in sorted(self._tables.keys() & _ARGUMENTS):
            logger.warning("No handler gets the index %r, as an argument has that name. Give it another id=.", id)

    def start(self, runtime: "Runtime") -> None:
        """Begin to fill them, from the kinds in the runtime's catalog. Never blocks."""
        if self._tables and self._follower is None:
            self._follower = _Follower(runtime, Indexer(runtime, self._tables), self)
            threading.Thread(target=self._follower.run, name="indices", daemon=True).start()

    def catch_up(self, feed: int) -> None:
        """Block until they are complete, and as new as this position of the feed. Called before each pass."""
        if self._tables:
            assert self._follower, "the indices have not been started"
            self._follower.catch_up(feed)

    def notice(self, key: str, body: Json) -> None:
        """A pass has got this from the API server, perhaps ahead of the watcher."""
        if self._follower:
            self._follower.notice(key, body)

    def close(self) -> None:
        if self._follower:
            self._follower.close()


class _Follower:
    """It has a thread of its own, so it needs no pass thread to be free."""

    def __init__(self, runtime: "Runtime", indexer: Indexer, indices: Indices) -> None:
        self._runtime = runtime
        self._store = runtime.store
        self._indexer = indexer
        self._indices = indices
        self._closed = threading.Event()
        self._progress = threading.Condition()
        self._epoch = ""  # that of the last snapshot
        self._kinds: dict[str, PlannedKind] = {}  # those in the last snapshot
        self._position = -1  # in the feed; negative while a snapshot is due
        self._begun = self._finished = 0  # rounds; one that finishes has seen all that was in Redis when it began

    def run(self) -> None:
        complain_at = time.monotonic() + _QUIET
        while not self._closed.is_set():
            try:
                self._round()
                complain_at = time.monotonic() + _QUIET
                self._store.redis.xread({self._store.keys.feed: f"0-{self._position}"}, count=1, block=_BLOCK_MS)
            except Exception as error:
                if time.monotonic() >= complain_at and not self._closed.is_set():
                    complain_at = time.monotonic() + _REMIND
                    trace = not isinstance(error, _NotYet | ApiError | redis.RedisError)
                    logger.warning("Handlers wait, as the indices are incomplete: %s", error, exc_info=trace)
                self._closed.wait(_RETRY)

    def catch_up(self, feed: int) -> None:
        with self._progress:
            begun = self._begun  # a position from another epoch may never be reached
            while not (self._has(feed) or (self._finished > begun and self._kinds == self._wanted())):
                if self._closed.is_set():
                    raise OarlockError("this process is stopping, and its indices are incomplete")
                self._progress.wait()

    def notice(self, key: str, body: Json) -> None:
        if key in self._indexer.versions and self._indexer.lacks(key, body):
            self._indexer.put(self._kind_of(key), key, body, only_known=True)

    def close(self) -> None:
        with self._progress:
            self._closed.set()
            self._progress.notify_all()

    def _has(self, feed: int) -> bool:
        return self._position >= feed and self._epoch == self._runtime.claims.epoch and self._kinds == self._wanted()

    def _wanted(self) -> dict[str, PlannedKind]:
        return {id: kind for id, kind in self._runtime.catalog.plan.by_kind.items() if kind.indexed}

    def _kind_of(self, key: str) -> Kind:
        return self._runtime.catalog.kinds[key.partition("/")[0]]

    def _round(self) -> None:
        self._begun += 1
        (epoch, head), wanted = self._head(), self._wanted()
        if epoch != self._epoch or wanted != self._kinds or not self._follow(epoch, head):
            self._position = -1
            self._snapshot(epoch, wanted)
            with self._progress:
                self._epoch, self._kinds, self._position = epoch, wanted, head
        if due := self._indexer.retries_due():
            self._read(epoch, due, force=True)
        with self._progress:
            self._finished = self._begun
            self._indices.complete = True
            self._progress.notify_all()

    def _head(self) -> tuple[str, int]:
        epoch, feed, format = self._store.redis.hmget(self._store.keys.epoch, "id", "feed", "format")
        if epoch is None:
            raise _NotYet("Redis is empty. Are a watcher and a worker running?")
        if int(format) > FORMAT:  # a webhook's process joins no epoch, so nothing else would tell it
            raise _NotYet(self._store.later_format(int(format)))
        return epoch.decode(), int(feed or 0)

    def _follow(self, epoch: str, head: int) -> bool:
        """Read the feed up to `head`. False if some of it has expired or been cut off."""
        while 0 <= self._position < head:
            first = f"0-{self._position + 1}"
            entries = self._store.redis.xrange(self._store.keys.feed, first, "+", count=BATCH)
            if not entries or entries[0][0].decode() != first:
                logger.info("The indices have fallen too far behind, and are built again.")
                return False
            keys = dict.fromkeys(fields[b"key"].decode() for _, fields in entries)
            self._read(epoch, [key for key in keys if key.partition("/")[0] in self._kinds])
            with self._progress:
                self._position += len(entries)
                self._progress.notify_all()
        return self._position >= 0

    def _snapshot(self, epoch: str, kinds: dict[str, PlannedKind]) -> None:
        """In place, so that daemons never see an index emptied, and an unchanged object costs no call."""
        self._require_listed(kinds)
        seen: set[str] = set()
        for scope in self._store.scopes():
            if scope.kind in kinds and matches(self._runtime.options.namespaces, scope.namespace):
                whole = self._list_secrets(kinds[scope.kind], scope.namespace)
                for keys in self._store.members(scope):
                    self._read(epoch, keys, whole=whole)
                    seen.update(keys)
        # One that was missed may only have gone from one scope to another, so each is looked up.
        self._read(epoch, self._indexer.versions.copy().keys() - seen)

    def _require_listed(self, kinds: dict[str, PlannedKind]) -> None:
        keys, namespaces = self._store.keys, set(self._runtime.options.namespaces)
        raw, report = self._store.redis.mget(keys.listed, keys.watches)
        listed = orjson.loads(raw or "{}")
        for id, kind in kinds.items():
            selector, patterns = listed.get(id, (None, ()))
            if selector in ("", kind.selector) and (not patterns or (namespaces and namespaces <= set(patterns))):
                continue
            if report is None:
                raise _NotYet("no watcher is running.")
            errors = [w["error"] for w in orjson.loads(report) if w["kind"] in (id, "namespaces") and w["error"]]
            raise _NotYet(f"the watcher has not listed {id}" + (f": {errors[0]}." if errors else " yet."))

    def _list_secrets(self, kind: PlannedKind, namespace: str) -> dict[str, Json]:
        """Redis has only their identity. One list saves a GET for each."""
        if not kind.resource.secret:
            return {}
        pages = self._runtime.api.pages(kind.resource, namespace, selector=kind.selector)
        return {item["metadata"]["uid"]: item for items, _ in pages for item in items}

    def _read(
        self, epoch: str, keys: Collection[str], *, force: bool = False, whole: dict[str, Json] | None = None
    ) -> None:
        """Bring these objects up to what Redis has."""
        bodies = self._store.bodies(keys)
        if self._head()[0] != epoch:
            raise _NotYet("Redis has been emptied or replaced.")
        for key, body in zip(keys, bodies, strict=True):
            if body is None or not matches(self._runtime.options.namespaces, body["metadata"].get("namespace")):
                self._indexer.remove(key)
                continue
            # After a restore of etcd, the truth has a lower version than what was indexed.
            rewound = epoch != self._epoch and body["metadata"]["resourceVersion"] != self._indexer.versions.get(key)
            if force or rewound or self._indexer.lacks(key, body):
                kind = self._kind_of(key)
                full = self._whole_secret(kind, body, whole or {}) if kind.resource.secret else body
                if full:
                    self._indexer.put(kind, key, full, force=force or rewound)
                else:
                    self._indexer.remove(key)

    def _whole_secret(self, kind: Kind, identity: Json, listed: dict[str, Json]) -> Json | None:
        metadata = identity["metadata"]
        body = listed.get(metadata["uid"])
        if body is None or body["metadata"]["resourceVersion"] != metadata["resourceVersion"]:
            body = self._runtime.api.get(kind.resource, metadata.get("namespace"), metadata["name"])
        if body is None or body["metadata"]["uid"] != metadata["uid"]:
            return None
        body["metadata"].pop("managedFields", None)
        return body
