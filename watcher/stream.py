"""One list and watch: a state machine on its own thread, which fails and recovers alone."""

import enum
import logging
import random
import threading
import time
from collections.abc import Callable
from contextlib import closing
from typing import Any

import redis

from oarlock.common.kube.api import Api
from oarlock.common.kube.connections import Cancel
from oarlock.common.kube.errors import ApiError, Forbidden, Gone, NotFound
from oarlock.common.metrics import Metrics
from oarlock.common.queue.bodies import is_newer
from oarlock.common.queue.intake import WatchStatus
from oarlock.common.queue.store import Deposed
from oarlock.watcher.sinks import Sink
from oarlock.watcher.specs import StreamSpec

logger = logging.getLogger(__name__)

_FIRST_PAUSE = 0.1
_LONGEST_PAUSE = 5.0
_SHORTEST_WATCH = 1.0  # a server or proxy that ends each watch at once is not asked more often than this
_GATHER = 0.02  # the pause between the small batches of a busy stream
_BUSY_RATE = 100  # events a second
_FULL_BATCH = 32
_PAGE = 200  # objects; a parsed page is the most memory that the watcher needs
_CHECK_SECONDS = 30.0
_REMIND_SECONDS = 60.0


class State(enum.Enum):
    """A stream's next step."""

    LIST = enum.auto()  # read everything, and set the cursor
    WATCH = enum.auto()  # follow changes from the cursor, for one short watch
    CHECK = enum.auto()  # make sure that the cluster is not behind the cursor, or the watch would stay silent
    REWOUND = enum.auto()  # the cluster has gone back; final, as Redis cannot be trusted before a new epoch
    STOPPED = enum.auto()  # final


class _Stopping(Exception):
    """Ends a step early, because the stream was told to stop."""


class Stream:
    """Lists and watches what one spec names, and hands the objects to a sink."""

    def __init__(
        self, spec: StreamSpec, sink: Sink, api: Api, metrics: Metrics, *, reason: str, reached: str = ""
    ) -> None:
        """`reached` is a version that the kind is known to have reached, and `reason` is why it is being listed."""
        self.spec = spec
        self.state = State.LIST
        self.cursor = reached  # the sink has everything up to here, once `listed`
        self.listed = False
        self._sink = sink
        self._api = api
        self._metrics = metrics
        metrics.expect_lists(spec.resource.id)
        self._reason = reason
        self._cancel = Cancel()
        self._thread = threading.Thread(target=self._run, name=f"watch {spec}", daemon=True)
        self._alive_at = time.time()
        self._checked_at = 0.0
        self._busy_until = 0.0  # runs ahead of the clock while events come faster than `_BUSY_RATE`
        self._failures = 0  # since a watch last brought something or ran its time
        self._error = ""
        self._logged_at = 0.0

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._cancel.set()

    def join(self, seconds: float) -> bool:
        """Wait for the thread, and say whether it has ended. An ended stream sends nothing more to the sink."""
        self._thread.join(seconds)
        return not self._thread.is_alive()

    @property
    def stopping(self) -> bool:
        return self._cancel.is_set()

    @property
    def complete(self) -> bool:
        """Whether the sink has had all that there is, which is nothing while the CRD is missing."""
        return self.listed or (self._reason == "missing" and bool(self._error))

    def status(self) -> WatchStatus:
        error = self._error
        state = "failing" if error else "listing" if self.state is State.LIST else "watching"
        spec = self.spec
        return WatchStatus(spec.resource.id, spec.namespace, state, self._alive_at, error, spec.selector)

    def _run(self) -> None:
        while self.state not in (State.REWOUND, State.STOPPED):
            self.state = self._step(self.state)

    def _step(self, state: State) -> State:
        if self.stopping:
            return State.STOPPED
        try:
            return {State.LIST: self._list, State.WATCH: self._watch, State.CHECK: self._check}[state]()
        except (_Stopping, Deposed):
            return State.STOPPED
        except Gone:
            logger.info("Listing %s again, as the API server no longer has the version to go on from", self.spec)
            self._pause()
            self._reason = "expired"
            return State.LIST
        except NotFound:
            self._fail(f"the cluster does not serve {self.spec.resource!r}; waiting for its CRD to be installed")
            self._reason = "missing"
            return State.LIST
        except Forbidden:
            verb = "watch" if state is State.WATCH else "list"
            where = f"in the namespace {self.spec.namespace}" if self.spec.namespace else "cluster-wide"
            self._fail(f"no permission to {verb} {self.spec.resource.id} {where}; grant it to the operator's account")
        except ApiError as error:
            self._fail(str(error), at_least=error.retry_after or 0)
        except Exception as error:
            self._fail(f"unexpected {error!r}", trace=True)
        return State.LIST if state is State.LIST else State.CHECK

    def _list(self) -> State:
        spec, sink, version = self.spec, self._sink, ""
        self._deliver(sink.begin_list)
        pages = self._api.pages(spec.resource, spec.namespace, selector=spec.selector, size=_PAGE, cancel=self._cancel)
        for items, version in pages:
            if self._is_behind(version):
                return State.REWOUND
            self._deliver(sink.add_page, items)
            del items
        self._deliver(sink.end_list)
        self._metrics.relists.labels(spec.resource.id, self._reason).inc()
        if not self.listed:
            logger.info("Watching %s", spec)
        self.cursor, self.listed, self._checked_at = version, True, time.monotonic()
        return State.WATCH

    def _watch(self) -> State:
        spec, started = self.spec, time.monotonic()
        watch = self._api.watch(spec.resource, spec.namespace, self.cursor, selector=spec.selector, cancel=self._cancel)
        with closing(watch):
            for events in watch:
                if changes := [event for event in events if event.type != "BOOKMARK"]:
                    self._deliver(self._sink.add_events, changes)
                if events:
                    self.cursor = events[-1].object["metadata"]["resourceVersion"]
                    self._failures = 0
                self._recover()
                self._gather(len(events))
        if time.monotonic() - started < _SHORTEST_WATCH:
            self._pause()
        else:
            self._failures = 0
        return State.CHECK if time.monotonic() - self._checked_at > _CHECK_SECONDS else State.WATCH

    def _gather(self, count: int) -> None:
        """Let a busy stream's events pile up for a moment, as a call to Redis costs far more than an event in it."""
        now = time.monotonic()
        self._busy_until = min(max(self._busy_until, now) + count / _BUSY_RATE, now + 0.2)
        if self._busy_until > now + 0.1 and count < _FULL_BATCH:
            self._cancel.wait(_GATHER)

    def _check(self) -> State:
        _, version = next(self._api.pages(self.spec.resource, self.spec.namespace, size=1, cancel=self._cancel))
        self._checked_at = time.monotonic()
        return State.REWOUND if self._is_behind(version) else State.WATCH

    def _is_behind(self, version: str) -> bool:
        """Whether a list, which is always read fresh, is older than what we have seen."""
        if version.isdigit() and self.cursor.isdigit() and is_newer(self.cursor, version):
            logger.warning(
                "The version of %s has gone back from %s to %s, as after a restore of etcd",
                *(self.spec, self.cursor, version),
            )
            return True
        return False

    def _deliver(self, call: Callable[..., None], *args: Any) -> None:
        """Retry a batch until Redis takes it. The API server keeps the later events, or answers 410."""
        failed = False
        while not self.stopping:
            try:
                call(*args)
            except redis.RedisError as error:
                failed = True
                self._fail(f"Redis does not take its changes: {error}", longest=1.0)
            else:
                self._alive_at = time.time()
                if failed:
                    self._recover()
                return
        raise _Stopping

    def _fail(self, error: str, *, at_least: float = 0, longest: float = _LONGEST_PAUSE, trace: bool = False) -> None:
        if self.stopping:
            return
        if error != self._error or time.monotonic() - self._logged_at > _REMIND_SECONDS:
            logger.warning("Cannot watch %s, and will keep trying: %s", self.spec, error, exc_info=trace)
            self._logged_at = time.monotonic()
        self._error = error
        self._pause(at_least, longest)

    def _recover(self) -> None:
        self._alive_at = time.time()
        if self._error:
            self._error = ""
            logger.info("Watching %s again", self.spec)

    def _pause(self, at_least: float = 0, longest: float = _LONGEST_PAUSE) -> None:
        seconds = min(_FIRST_PAUSE * 2 ** min(self._failures, 10), longest) * random.uniform(0.5, 1)
        self._failures += 1
        self._cancel.wait(max(seconds, at_least))
