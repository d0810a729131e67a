"""Judges a run by the handlers' call log, the cluster and Redis. It knows nothing of the record's format."""

import bisect
import re
from collections import defaultdict
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple

from support import overlaps

_FIELDS = {"resized": "size", "exported": "export", "updated": "edit"}  # what each handler follows
_UID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_WRITE_RETRY = 15  # seconds after an outage for which an outcome may still wait in Redis


class Violation(NamedTuple):
    rule: str
    detail: str


@dataclass
class History:
    """What was done to the fleet. Times are Unix times."""

    lease: float
    jobs: bool = False
    freezes: list = field(default_factory=list)  # (pid, from, until)
    redis_losses: list = field(default_factory=list)  # (from, until)
    api_outages: list = field(default_factory=list)  # (from, until)
    job_risks: list = field(default_factory=list)  # (from, until): faults that can end a job early


class Checker:
    """`objects` are the bodies in the cluster, `living` the pids that still run, `redis` its contents by key."""

    def __init__(self, log, history, *, objects, living, redis):
        self._history, self._living, self._redis = history, living, redis
        self._objects = {body["metadata"]["uid"]: body for body in objects}
        self._signs = defaultdict(list)  # (pid, uid) and pid -> when it was seen to run
        for call in log:
            for key in (call.pid, (call.pid, call.uid)):
                self._signs[key] += [call.start, call.end or call.start]
        for times in self._signs.values():
            times.sort()

        # A process that was frozen until its lease ran out cannot be stopped from finishing what it had begun.
        self._expelled = {
            pid: began
            for pid, began, thawed in history.freezes
            if pid not in living and thawed - began > history.lease / 2 and self._last_sign(pid) < thawed + 2
        }
        calls = [call for call in log if call.handler not in ("beat", "lingering")]
        self.late = [call for call in calls if call.start > self._expelled.get(call.pid, call.start) + 0.5]
        self.calls = [call for call in calls if call not in self.late]
        self._by_object = defaultdict(list)
        for call in self.calls:
            self._by_object[call.uid].append(call)
        self.repeats = []  # those that the guarantees allow
        self.unnoticed_reverts = []

    def violations(self):
        self.repeats, self.unnoticed_reverts = [], []
        rules = {
            "last state": self._last_state,
            "overlap": self._overlap,
            "backwards": self._backwards,
            "deletion": self._deletion,
            "repeat": self._repeat,
            "leftover": self._leftover,
        }
        return [Violation(rule, detail) for rule, check in rules.items() for detail in check()]

    def _last_state(self):
        for uid, body in self._objects.items():
            name, spec, calls = body["metadata"]["name"], body["spec"], self._by_object[uid]
            if "deletionTimestamp" in body["metadata"]:
                continue
            states = [value for key, value in body["metadata"].get("annotations", {}).items() if key.endswith("/state")]
            if states != ["Ready"]:
                yield f"{name} {uid} shows {states}"
            creations = [call for call in calls if call.handler == "created" and succeeded(call)]
            if not creations:
                yield f"{name} {uid} was never created"
            for handler, key in _FIELDS.items():
                own = [call for call in calls if call.handler == handler]
                if key not in spec or (handler == "exported" and not self._history.jobs):
                    continue
                last = (own or (creations if handler == "updated" else []) or [None])[-1]
                if last and succeeded(last) and last.spec.get(key) == spec[key]:
                    if key == "edit" and body.get("status", {}).get(last.handler) != {"edit": spec["edit"]}:
                        yield f"{name} {uid} has the status {body.get('status')} after {show(last)}"
                elif self._left_no_trace(own, key, spec[key]):
                    self.unnoticed_reverts.append(last)
                elif handler != "updated" or own or not any(call.spec == spec for call in creations):
                    yield f"{name} {uid} is at {spec}, but {handler} ended with {last and show(last)}"

    def _left_no_trace(self, calls, key, value):
        """The documented limit: calls went unrecorded, Redis lost its word of them, and their input was reverted."""
        for count, call in enumerate(reversed(calls)):
            if succeeded(call) and call.spec.get(key) == value:
                return count > 0
            if not (self._unrecorded(call) and between(self._history.redis_losses, call.start, call.start + 30)):
                return False
        return False

    def _overlap(self):
        spans = [replace(call, end=self._ran_until(call)) for call in self.calls]
        for first, second in overlaps(spans):
            yield f"{show(first)} and {show(second)}"
        zones = [replace(call, uid=f"zone/{call.spec['zone']}") for call in spans if call.handler == "resized"]
        for first, second in overlaps(zones):
            yield f"both held {first.uid}: {show(first)} and {show(second)}"

    def _backwards(self):
        for calls in self._by_object.values():
            for first, second in pairwise(calls):
                wrote = first.handler != "ticked" and succeeded(first) and not self._unrecorded(first, second)
                if second.version < first.version + wrote:
                    yield f"{show(second)} came after {show(first)}"

    def _deletion(self):
        for uid, calls in self._by_object.items():
            if uid not in self._objects and not (calls[-1].handler == "deleted" and succeeded(calls[-1])):
                yield f"gone without a clean-up after {show(calls[-1])}"
        for uid, body in self._objects.items():
            if "deletionTimestamp" in body["metadata"]:
                yield f"{body['metadata']['name']} {uid} is still being deleted"

    def _repeat(self):
        for calls in self._by_object.values():
            for handler in {call.handler for call in calls} - {"ticked"}:
                key = _FIELDS.get(handler)
                for first, second in pairwise(call for call in calls if call.handler == handler):
                    if first.error or (key and first.spec.get(key) != second.spec.get(key)):
                        continue
                    if self._unrecorded(first, second):
                        self.repeats.append(second)
                    else:
                        yield f"{show(second)} repeats {show(first)}"

    def _leftover(self):
        for key, contents in self._redis.items():
            for uid in set(_UID.findall(key + contents)) - self._objects.keys():
                yield f"{key} still has {uid}"

    def _unrecorded(self, call, following=None):
        """Whether a fault may have come between a call and its record, before the following call started."""
        until = following.start if following else float("inf")
        if call.end is None:
            return call.pid not in self._living
        last_here = self._signs[call.pid, call.uid][-1] <= call.end
        died = call.pid not in self._living and self._expelled.get(call.pid, self._last_sign(call.pid)) < until
        if call.handler == "exported":  # a job's process always ends, so that proves nothing
            died = died and between(self._history.job_risks, call.start, call.end + self._history.lease)
        refused = between(self._history.api_outages, call.start - _WRITE_RETRY, call.end + 1)
        return (died and last_here) or (refused and between(self._history.redis_losses, call.end, until))

    def _ran_until(self, call):
        """A time at which the call was certainly still running under its lock."""
        end = call.end or self._signs[call.pid, call.uid][-1]
        if call.pid in self._expelled:
            signs = self._signs[call.pid, call.uid]
            before = bisect.bisect(signs, self._expelled[call.pid])
            end = min(end, signs[before - 1] if before else call.start)
        return end

    def _last_sign(self, pid):
        return self._signs[pid][-1] if self._signs[pid] else 0


def succeeded(call):
    return call.end is not None and not call.error


def between(spans, start, end):
    return any(began <= end and start <= ended for began, ended in spans)


def show(call):
    end = f"{call.end:.3f}" if call.end else "never"
    return f"{call.handler}({call.name} {call.uid} v{call.version} {call.spec}, pid {call.pid}, {call.start:.3f}-{end})"
