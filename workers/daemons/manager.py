"""The daemons of one process. They hold no lock, so what they want written waits in a mailbox for a pass."""

import logging
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import orjson
import redis

from oarlock._arguments.stopping import DaemonStoppingReason as Why
from oarlock._declaring.handlers import Handler
from oarlock.common.plan import ANY_LANE
from oarlock.common.queue.bodies import slim
from oarlock.common.resources import Json, Resource
from oarlock.workers.daemons.daemon import LEAVING, Daemon
from oarlock.workers.progress.codec import Unreadable
from oarlock.workers.progress.outcome import Outcome

if TYPE_CHECKING:
    from oarlock.workers.runtime import Runtime
    from oarlock.workers.subject import Subject

logger = logging.getLogger(__name__)

_TICK = 0.1
_DROPPED = "The last patch of daemon %r for %s is dropped: %s."
_MAIL = "mail:"  # a mark: the mailbox that the shard's last owner could not empty, as [[outcome, ...], time]


class Pin(NamedTuple):
    """What Redis must be told again about an object with daemons, once it has forgotten."""

    key: str
    name: str
    lane: str
    version: str
    body: bytes


@dataclass
class _Host:
    """An object that has daemons here, or has had."""

    key: str
    name: str
    lane: str
    resource: Resource
    body: Json
    daemons: dict[str, Daemon] = field(default_factory=dict)  # by id; those that finished stay, and are not restarted
    mailbox: deque[Outcome] = field(default_factory=deque)

    @property
    def alive(self) -> list[Daemon]:
        """One that was abandoned with its object no longer counts: no other process will start its like."""
        written_off = Why.DAEMON_ABANDONED | Why.RESOURCE_DELETED
        return [d for d in list(self.daemons.values()) if not d.ended and written_off not in d.reason]


class Daemons:
    def __init__(self, runtime: "Runtime") -> None:
        self.stuck: frozenset[str] = frozenset()  # shards that only the end of this process can free
        self._runtime = runtime
        self._lock = threading.RLock()
        self._hosts: dict[str, _Host] = {}
        self._to_wake: set[str] = set()
        self._watched: dict[Daemon, _Host] = {}  # those that are stopping or have failed, so that time matters
        self._news = threading.Event()
        self._minder: threading.Thread | None = None
        self._exiting = self._closed = False

    # Passes call these, under the object's lock.

    def would_start(self, subject: "Subject", wanted: Sequence[Handler]) -> bool:
        """Whether `sync` would start one, so that the pass gets a live body first."""
        return bool(wanted and self._startable(subject, wanted))

    def sync(self, subject: "Subject", wanted: Sequence[Handler]) -> Iterator[Outcome]:
        """Show the body to those running, and start and stop them. Never blocks.

        Returns what they want written. Whatever the caller does not take stays for the next pass.
        """
        self.show(subject)
        if not wanted and subject.claim.key not in self._hosts:
            return iter(())
        with self._lock:
            host = self._host(subject)
            for daemon, reason in _to_stop(subject, host, wanted):
                self._stop(host, daemon, reason)
            for handler in self._startable(subject, wanted):
                self._runtime.memos.put(host.lane, host.key, subject.memo, in_use=True)
                daemon = Daemon(subject, handler, partial(self._hear, host, handler.id))
                daemon.start()
                host.daemons[handler.id], self._watched[daemon] = daemon, host
                self._alert()
        return _take_each(host.mailbox)

    def is_behind(self, subject: "Subject", wanted: Sequence[Handler]) -> bool:
        """Whether `sync` has more to do, as the reply to a write may have brought a change that no event will."""
        host = self._hosts.get(subject.claim.key)
        return self.would_start(subject, wanted) or bool(host and any(_to_stop(subject, host, wanted)))

    def see_out(self, subject: "Subject") -> None:
        """The object is gone."""
        self._collect_mail(subject)
        with self._lock:
            if host := self._hosts.get(subject.claim.key):
                host.mailbox.clear()
                for daemon in host.daemons.values():
                    self._stop(host, daemon, Why.RESOURCE_DELETED)
                if not host.alive:
                    del self._hosts[host.key]

    def show(self, subject: "Subject") -> None:
        """Let those running see the latest body. Also called at the end of each pass, however that came."""
        self._collect_mail(subject)
        host = self._hosts.get(subject.claim.key)
        if host is None:
            return
        with self._lock:
            whole = subject.fetched or not host.resource.secret
            if whole and subject.version != host.body["metadata"]["resourceVersion"]:
                host.body = subject.body
                for daemon in host.alive:
                    daemon.show(subject.body)
            host.lane = subject.claim.lane
            staying = "moving" not in subject.claim.marks
            if not (self.running(host.key) or (staying and any(d.finished for d in host.daemons.values()))):
                self._hosts.pop(host.key, None)

    def running(self, key: str) -> bool:
        """While this is so, the object keeps its finalizer and stays in its lane."""
        host = self._hosts.get(key)
        return bool(host and (host.alive or host.mailbox))  # in this order: a daemon posts before it ends

    # The worker and its dispatcher call these.

    def vacate(self, shard: str) -> bool:
        """Start to stop a shard's daemons, and say whether they have all ended. Waits for none of them."""
        with self._lock:
            hosts = [host for host in self._hosts.values() if host.lane == shard]
            for host in hosts:
                for daemon in host.alive:
                    self._stop(host, daemon, Why.OPERATOR_EXITING if self._exiting else Why.OPERATOR_PAUSING)
        if any(host.alive for host in hosts):
            return False
        for host in hosts:
            self._forward_mail(host)
            with self._lock:
                self._hosts.pop(host.key, None)
        return True

    def stop_all(self) -> None:
        """This process is about to end."""
        with self._lock:
            self._exiting = True
            for host in self._hosts.values():
                for daemon in host.alive:
                    self._stop(host, daemon, Why.OPERATOR_EXITING)

    @property
    def idle(self) -> bool:
        """Whether none is left to wait for. Those that were abandoned show in `stuck` by then."""
        with self._lock:
            return all(
                Why.DAEMON_ABANDONED in daemon.reason and host.lane in self.stuck
                for host in self._hosts.values()
                for daemon in host.alive
            )

    def any_alive(self) -> bool:
        with self._lock:
            return any(host.alive for host in self._hosts.values())

    def pins(self) -> list[Pin]:
        with self._lock:
            hosts = [host for key, host in self._hosts.items() if self.running(key)]
        return [
            Pin(h.key, h.name, h.lane, h.body["metadata"]["resourceVersion"], slim(h.resource, h.body)) for h in hosts
        ]

    def close(self) -> None:
        self.stop_all()
        self._closed = True
        self._news.set()

    def _host(self, subject: "Subject") -> _Host:
        claim = subject.claim
        host = _Host(claim.key, claim.name, claim.lane, subject.kind.resource, subject.body)
        return self._hosts.setdefault(claim.key, host)

    def _startable(self, subject: "Subject", wanted: Sequence[Handler]) -> list[Handler]:
        claim = subject.claim
        # In the shared lane, the watcher has yet to learn that this kind has daemons. Then it moves the object.
        if self._exiting or claim.lane == ANY_LANE or "moving" in claim.marks:
            return []
        host = self._hosts.get(claim.key)
        first: dict[str, Handler] = {}
        for handler in wanted:
            last = host.daemons.get(handler.id) if host else None
            if not (host and last) or (last.ended and (not last.finished or _was_retried(subject, host, last))):
                first.setdefault(handler.id, handler)
        return list(first.values())

    def _stop(self, host: _Host, daemon: Daemon, reason: Why) -> None:
        if not daemon.ended and reason not in daemon.reason:
            daemon.stop(reason)
            self._watched[daemon] = host
            self._alert()

    def _hear(self, host: _Host, id: str, *outcomes: Outcome) -> None:
        with self._lock:
            host.mailbox.extend(outcomes)
            self._to_wake.add(host.key)
            if daemon := host.daemons.get(id):
                self._watched[daemon] = host
            self._alert()

    def _alert(self) -> None:
        if self._minder is None:
            self._minder = threading.Thread(target=self._mind, name="daemons", daemon=True)
            self._minder.start()
        self._news.set()

    def _mind(self) -> None:
        """Keeps time for all daemons, and asks for their passes, so that the event loop never waits for Redis."""
        while not self._closed:
            self._news.wait(_TICK if self._watched or self._to_wake else None)
            self._news.clear()
            with self._lock:
                watched = list(self._watched.items())
            for daemon, host in watched:
                daemon.mind(time.monotonic())
                with self._lock:
                    if Why.DAEMON_ABANDONED in daemon.reason and daemon.reason & LEAVING and daemon in host.alive:
                        self.stuck |= {host.lane}
                    if not daemon.needs_minding:
                        del self._watched[daemon]
            self._wake()

    def _wake(self) -> None:
        with self._lock:
            keys, self._to_wake = self._to_wake, set()
        try:
            if keys:
                self._runtime.store.wake(keys)
        except redis.RedisError:  # the dispatcher says why
            with self._lock:
                self._to_wake |= keys
            time.sleep(_TICK)

    def _forward_mail(self, host: _Host) -> None:
        """No more passes come here, so the next owner writes what the daemons left as they stopped."""
        rows = []
        for outcome in host.mailbox.copy():
            if host.resource.secret and (outcome.patch or outcome.fns):
                logger.error(_DROPPED, outcome.handler, host.name, "what is for a Secret may not pass through Redis")
                continue
            try:
                rows.append(outcome.fixed_on(host.body).to_json())
            except Exception as error:
                logger.error(_DROPPED, outcome.handler, host.name, f"one of its fns raised {error!r}")
        if rows:
            self._runtime.store.wake([host.key], mark=_MAIL + orjson.dumps([rows, time.time()]).decode())
        host.mailbox.clear()

    def _collect_mail(self, subject: "Subject") -> None:
        claim = subject.claim
        marks = {mark for mark in claim.marks if mark.startswith(_MAIL)}
        if not marks:
            return
        claim.marks -= marks
        if self._runtime.job_queue:  # a job leaves them to the worker
            with suppress(redis.RedisError):
                self._runtime.store.wake([claim.key], mark="\n".join(marks))
            return
        letters = sorted((orjson.loads(mark.removeprefix(_MAIL)) for mark in marks), key=lambda letter: letter[1])
        with self._lock, suppress(Unreadable):
            self._host(subject).mailbox.extend(Outcome.from_json(row) for rows, _ in letters for row in rows)


def _to_stop(subject: "Subject", host: _Host, wanted: Sequence[Handler]) -> Iterator[tuple[Daemon, Why]]:
    """Those that have a reason to stop which they have not been told yet."""
    for daemon in host.alive:
        if subject.deleting:
            reason = Why.RESOURCE_DELETED
        elif all(handler.id != daemon.handler.id for handler in wanted):
            reason = Why.FILTERS_MISMATCH
        elif _was_retried(subject, host, daemon):
            reason = Why.OPERATOR_PAUSING  # to start it again at once
        else:
            reason = Why(0)
        if "moving" in subject.claim.marks and not subject.deleting:
            reason |= Why.OPERATOR_PAUSING
        if reason not in daemon.reason:
            yield daemon, reason


def _was_retried(subject: "Subject", host: _Host, daemon: Daemon) -> bool:
    """Whether its last failure was written, and has since been taken off the record, as by `oarlock retry`."""
    written = daemon.resting and not host.mailbox and not subject.notes.pending
    return bool(written and subject.record and not subject.record.entry(daemon.handler.id).error)


def _take_each(mailbox: deque[Outcome]) -> Iterator[Outcome]:
    for _ in range(len(mailbox)):  # a daemon that keeps posting must not keep the pass
        try:
            yield mailbox.popleft()
        except IndexError:  # its shard is being handed over, and the rest has gone ahead
            return
