"""What an operator has yet to do, read from its Redis and checked against the API server."""

import time
from collections.abc import Iterator
from typing import Any

import orjson

from oarlock.common.kube.api import Api
from oarlock.common.kube.errors import ApiError, NotFound
from oarlock.common.queue.bodies import is_newer, unpack
from oarlock.common.queue.keys import BANDS, object_key, object_name
from oarlock.common.queue.store import Store
from oarlock.common.resources import Resource
from oarlock.watcher.specs import StreamSpec, globbed_kinds, wanted_streams
from oarlock.workers.progress.notes import Notes
from oarlock.workers.progress.record import State

_NAMESPACES = Resource("", "v1", "namespaces", kind="Namespace", namespaced=False)
_FIELDS = ("name", "version", "lock", "marks", "changed", "state")


class Pending:
    """Each list that it returns holds reasons, in words. An empty one means that nothing is left."""

    def __init__(self, store: Store, api: Api, processes: int) -> None:
        self._store = store
        self._redis, self._keys = store.redis, store.keys
        self._api = api
        self._processes = processes

    def to_start(self) -> list[str]:
        roster = self._store.roster()
        started = sum(member.role in ("worker", "standby") for member in roster.members.values())
        if started < self._processes or not roster.plans:
            return [f"{started if roster.plans else 0} of {self._processes} worker processes have started"]
        applied = self._redis.hgetall(self._keys.stamps)
        if any(applied.get(lane.encode()) != stamp.encode() for lane, stamp in roster.stamps().items()):
            return ["the watcher has not yet learnt of the workers"]
        report = orjson.loads(self._redis.get(self._keys.watches) or "[]")
        watches = {(watch["kind"], watch["namespace"]): watch for watch in report}
        return [
            f"{stream} are not being watched: {watch.get('error') or 'the watch is starting'}"
            for stream in self.streams()
            if (watch := watches.get(stream.scope, {})).get("state") != "watching"
        ]

    def to_settle(self, *, retries: bool) -> list[str]:
        """The order of the reads is what makes this sound.

        Every claim moves the fence. If it stands still from a moment without passes to the end, no handler wrote in
        between, so the lists hold all of their writes. A push stores a version and queues its object in one step, so
        the queues, read after the versions, hold whatever those writes have made due.
        """
        if reasons := self.to_start():
            return reasons
        if missing := [name for plan in self._store.roster().plans.values() for name in plan.missing]:
            return [f"the cluster has no kind {name}: apply its CRD" for name in missing]
        fence, running = self._activity()
        reasons = [reason for stream in self.streams() for reason in self._unseen(stream)]
        reasons += self._unfinished(retries)
        reasons += self._jobs()
        if not reasons and (running or self._activity() != (fence, 0)):
            return ["passes keep starting, with no pause between them"]
        return reasons

    def troubles(self, *states: State) -> dict[str, str]:
        """A description of each object in one of these states, by its key."""
        entries = {key.decode(): orjson.loads(raw) for key, raw in self._redis.hgetall(self._keys.trouble).items()}
        return {
            key: f"{_label(key, entry['name'])} is {entry['state']}: {entry.get('reason')}"
            for key, entry in sorted(entries.items(), key=lambda item: item[1]["name"])
            if entry["state"] in states
        }

    def streams(self) -> list[StreamSpec]:
        plans = list(self._store.roster().plans.values())
        pages = self._api.pages(_NAMESPACES, None) if globbed_kinds(plans) else ()
        namespaces = [item["metadata"]["name"] for items, _ in pages for item in items]
        return sorted(wanted_streams(plans, namespaces), key=str)

    def _activity(self) -> tuple[Any, ...]:
        with self._redis.pipeline() as pipe:
            return tuple(pipe.hget(self._keys.epoch, "fence").zcard(self._keys.running).execute())

    def _unseen(self, stream: StreamSpec) -> Iterator[str]:
        kind = stream.resource.id
        try:
            pages = self._api.pages(stream.resource, stream.namespace, selector=stream.selector)
            live = {object_key(kind, item["metadata"]["uid"]): item["metadata"] for items, _ in pages for item in items}
        except NotFound:
            live = {}
        except ApiError as error:
            yield f"{stream} cannot be listed: {error}"
            return
        known = self._read({key for keys in self._store.members(stream.scope) for key in keys})
        for key, metadata in live.items():
            if key not in known or is_newer(metadata["resourceVersion"], known[key].get("version", "")):
                name = object_name(metadata.get("namespace"), metadata["name"])
                yield f"{_label(key, name)} has a change that the watcher has not seen"
        for key in known.keys() - live.keys():
            yield f"{_label(key, known[key].get('name'))} has gone, which the watcher has not seen"

    def _unfinished(self, retries: bool) -> Iterator[str]:
        now = time.time() * 1000
        due: dict[str, float] = {}
        with self._redis.pipeline() as pipe:
            pipe.zrange(self._keys.running, 0, -1)
            for lane in self._redis.zrange(self._keys.lanes, 0, -1):
                for band in BANDS:
                    pipe.zrange(f"{self._keys.queue}{band}:{lane.decode()}", 0, -1, withscores=True)
            running, *queues = pipe.execute()
        for key, at in (entry for queue in queues for entry in queue):
            due[key.decode()] = min(at, due.get(key.decode(), at))
        for key, stored in self._read({*due, *(key.decode() for key in running)}).items():
            if reason := _why_unfinished(stored, (due.get(key, now) - now) / 1000, retries):
                yield f"{_label(key, stored.get('name'))} {reason}"

    def _jobs(self) -> Iterator[str]:
        """This Redis is the operator's own, so every RQ job in it is one of its tickets."""
        for name in (queue.decode().removeprefix("rq:queue:") for queue in self._redis.smembers("rq:queues")):
            with self._redis.pipeline() as pipe:
                pipe.llen(f"rq:queue:{name}").llen(f"rq:queue:{name}:intermediate").zcard(f"rq:wip:{name}")
                if count := sum(pipe.execute()):
                    yield f"the queue {name!r} has {count} unfinished jobs"

    def _read(self, keys: set[str]) -> dict[str, dict[str, str]]:
        ordered = sorted(keys)
        with self._redis.pipeline(transaction=False) as pipe:
            for key in ordered:
                pipe.hmget(f"{self._keys.object}{key}", "packed", *_FIELDS)
            rows = [(unpack(None, packed)[1], *values) for packed, *values in pipe.execute()]
        return {
            key: {name: value.decode() for name, value in zip(("notes", *_FIELDS), row, strict=True) if value}
            for key, row in zip(ordered, rows, strict=True)
        }


def _why_unfinished(stored: dict[str, str], delay: float, retries: bool) -> str | None:
    """For an object that is locked, or queued for `delay` seconds from now. None if only a tick or a wait is ahead."""
    if "lock" in stored:
        return "is being handled"
    if delay <= 0 or "marks" in stored:
        return "is due"
    notes = Notes.decode(stored.get("notes", "").encode())
    if notes.brakes.cooldown:
        return f"is held back: {notes.brakes.cooldown.reason}"
    if notes.brakes.cut_short:
        return "had its last pass cut short"
    for id, entry in notes.record.entries.items() if notes.record else ():
        if retries and entry.error and not (entry.failed or entry.waiting):
            return f"is to retry {id!r} in {delay:.1f} s, after try {entry.tries} failed: {entry.error}"
    if ("changed" in stored or notes.schedule.requeued) and stored.get("state") in (
        None,
        State.READY,
        State.PROCESSING,
    ):
        return "has a change that is not yet handled"
    return None


def _label(key: str, name: str | None) -> str:
    return f"{key.partition('/')[0]} {name}"
