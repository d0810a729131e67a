"""Keeps named child processes running, and stops them in good order."""

import contextlib
import gc
import logging
import os
import selectors
import signal
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

from oarlock.common.errors import UsageError
from oarlock.common.resources import Json
from oarlock.host.supervision.child import STOP_SIGNALS, Child, Link

logger = logging.getLogger(__name__)

TICK = 0.1  # seconds between looks at the clock
_FIRST_BACKOFF = 0.1
_MAX_BACKOFF = 10.0  # a child that has lived this long starts again from the first
_ECHO = 0.3  # seconds within which two signals are one: wrappers pass on what their whole group has already got
_LAST_ERRANDS = 2.0  # seconds that the chore gets after the last child has gone


class Role:
    """The job of one child, which outlasts its restarts. Only `main` runs in the child; the rest must not block."""

    def __init__(self, name: str) -> None:
        self.name = name

    def main(self, link: Link) -> None:
        raise NotImplementedError

    def prepare(self) -> None:
        """Called before each fork."""

    def started(self, child: Child) -> None:
        """Called after each fork."""

    def reported(self, message: Json) -> None:
        """Called with what the child passed to `Link.report`."""

    def reason_to_kill(self) -> str | None:
        """Asked on every tick while the child lives."""
        return None

    def ended(self) -> bool:
        """Called once the child's group is dead. Returns whether it had asked to be replaced."""
        return False

    def refused(self, message: str) -> None:
        """Called when the child ended with a UsageError. If this returns, the role rests until `restart`."""
        raise UsageError(message)


class Chore(Protocol):
    """The supervisor's own blocking work, done in a thread that exists only while it is `busy`."""

    @property
    def busy(self) -> bool: ...

    def step(self) -> None:
        """Begin whatever is due, without blocking."""


@dataclass
class _Slot:
    role: Role
    child: Child | None = None
    start_at: float | None = 0.0  # None while it rests
    started_at: float = 0.0
    backoff: float = 0.0
    stop_by: float | None = None  # set once the child has been asked to stop
    killed: bool = False


class Supervisor:
    """Runs in the main thread. It forks only while no other thread runs, so that no child inherits a held lock."""

    def __init__(self, grace: float, chore: Chore | None = None) -> None:
        self._grace = grace
        self._chore = chore
        self._slots: dict[str, _Slot] = {}
        self._signals = 0
        self._stopping = False
        self._failure: UsageError | None = None
        self._wakeup: tuple[int, ...] = ()

    def add(self, role: Role) -> None:
        """Keep a child in this role from now on, unless there is one of that name."""
        self._slots.setdefault(role.name, _Slot(role))

    @property
    def roles(self) -> list[Role]:
        return [slot.role for slot in self._slots.values()]

    def restart(self, role: Role) -> None:
        """Let the role's child finish, and start another at once."""
        slot = self._slots[role.name]
        slot.start_at = slot.backoff = 0.0
        self._terminate(slot)

    def run(self, tend: Callable[[], None] = lambda: None) -> None:
        """Return when a signal has stopped every child. Raise the first UsageError that one of them ended with.

        `tend` is called on every tick, to look after what is no child of ours.
        """
        gc.freeze()  # or each child's collector would copy the pages of every library imported so far
        with self._catching_signals():
            try:
                while not self._stopping or self._living():
                    self._step()
                    tend()
                    self._sleep()
            finally:
                for slot, child in self._living():
                    child.kill()
                    os.waitpid(child.pid, 0)
                    child.close()
                    slot.role.ended()
                self._finish_chore()
        if self._failure:
            raise self._failure

    def _step(self) -> None:
        for slot, child in self._living():
            self._enforce(slot, child)
        for slot, child in self._living():
            self._hear(slot, child)
        self._reap()
        if (self._signals or self._failure) and not self._stopping:
            self._stopping = True
            for slot, _ in self._living():
                self._terminate(slot)
            if not self._failure:
                logger.info("Stopping. Running work has %g s to finish; a second signal ends it now.", self._grace)
        if self._chore and self._chore.busy:
            return
        for slot in self._slots.values():
            if not (self._stopping or slot.child or slot.start_at is None) and slot.start_at <= time.monotonic():
                self._start(slot)
        if self._chore:
            self._chore.step()

    def _start(self, slot: _Slot) -> None:
        foreign = [*self._wakeup, *(descriptor for _, child in self._living() for descriptor in child.descriptors)]
        slot.started_at, slot.stop_by, slot.killed = time.monotonic(), None, False
        try:
            slot.role.prepare()
            slot.child = Child(slot.role.name, slot.role.main, foreign)
        except OSError as error:
            self._back_off(slot, f"{slot.role.name} could not be started ({error})")
        else:
            slot.role.started(slot.child)

    def _terminate(self, slot: _Slot) -> None:
        if slot.child and slot.stop_by is None:
            slot.stop_by = time.monotonic() + self._grace
            slot.child.terminate()

    def _enforce(self, slot: _Slot, child: Child) -> None:
        if slot.killed:
            return
        if self._signals > 1:
            reason: str | None = "a second signal came"
        elif slot.stop_by is not None and time.monotonic() >= slot.stop_by:
            reason = f"it did not finish within the grace period of {self._grace:g} s"
        else:
            reason = slot.role.reason_to_kill()
        if reason:
            slot.killed = True
            child.kill()
            logger.warning("Killed %s (pid %d): %s.", slot.role.name, child.pid, reason)

    def _hear(self, slot: _Slot, child: Child) -> None:
        for message in child.read():
            slot.role.reported(message)

    def _reap(self) -> None:
        living = {child.pid: (slot, child) for slot, child in self._living()}
        # As a container's first process we inherit every orphan. Elsewhere, other children are not ours to wait for.
        for target in [-1] if os.getpid() == 1 else living:
            for pid, status in _changes(target):
                if pid not in living:
                    continue
                slot, child = living[pid]
                if os.WIFSTOPPED(status) or os.WIFCONTINUED(status):
                    child.frozen = os.WIFSTOPPED(status)
                else:
                    self._bury(slot, child, os.waitstatus_to_exitcode(status))

    def _bury(self, slot: _Slot, child: Child, code: int) -> None:
        child.kill_group()
        slot.child = None
        self._hear(slot, child)
        child.close()
        wanted = slot.role.ended()
        if slot.stop_by is not None:
            return
        if child.error is not None:
            slot.start_at = None
            try:
                slot.role.refused(child.error)
            except UsageError as error:
                self._failure = self._failure or error
        elif wanted:
            logger.info("Replacing %s (pid %d), as it asked.", slot.role.name, child.pid)
        elif not self._signals:
            how = f"exited with code {code}" if code >= 0 else f"died of signal {-code} ({signal.strsignal(-code)})"
            self._back_off(slot, f"{slot.role.name} (pid {child.pid}) {how}")

    def _back_off(self, slot: _Slot, what: str) -> None:
        now = time.monotonic()
        previous = slot.backoff if now - slot.started_at < _MAX_BACKOFF else 0.0
        slot.backoff = min(max(previous * 2, _FIRST_BACKOFF), _MAX_BACKOFF)
        slot.start_at = now + slot.backoff
        logger.warning("%s. Starting another in %g s.", what, slot.backoff)

    def _finish_chore(self) -> None:
        deadline = time.monotonic() + _LAST_ERRANDS
        while self._chore and time.monotonic() < deadline:
            if not self._chore.busy:
                self._chore.step()
                if not self._chore.busy:
                    return
            time.sleep(0.01)

    def _sleep(self) -> None:
        with selectors.PollSelector() as selector:
            for descriptor in (self._wakeup[0], *(child.channel for _, child in self._living() if not child.hung_up)):
                selector.register(descriptor, selectors.EVENT_READ)
            selector.select(TICK)
        with contextlib.suppress(BlockingIOError):
            os.read(self._wakeup[0], 4096)

    def _living(self) -> list[tuple[_Slot, Child]]:
        return [(slot, slot.child) for slot in self._slots.values() if slot.child]

    @contextlib.contextmanager
    def _catching_signals(self) -> Iterator[None]:
        counted_at = -_ECHO

        def count(*_: object) -> None:
            nonlocal counted_at
            if time.monotonic() - counted_at > _ECHO:
                counted_at = time.monotonic()
                self._signals += 1

        with contextlib.ExitStack() as undo:
            self._wakeup = os.pipe()
            for descriptor in self._wakeup:
                os.set_blocking(descriptor, False)
                undo.callback(os.close, descriptor)
            undo.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(self._wakeup[1], warn_on_full_buffer=False))
            undo.callback(signal.signal, signal.SIGCHLD, signal.signal(signal.SIGCHLD, lambda *_: None))
            undo.enter_context(_on_stop_signals(count))
            yield


def exit_on_signals() -> contextlib.AbstractContextManager[None]:
    """Around `Supervisor.run`: a signal unwinds the stack, so that whatever was started is stopped."""
    return _on_stop_signals(lambda *_: sys.exit(0))


@contextlib.contextmanager
def _on_stop_signals(handler: Callable[..., None]) -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        for number in STOP_SIGNALS:
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                undo.callback(signal.signal, number, signal.signal(number, handler))
        yield


def _changes(target: int) -> Iterator[tuple[int, int]]:
    """The exits, stops and continuations that have not been waited for."""
    with contextlib.suppress(ChildProcessError):
        while (change := os.waitpid(target, os.WNOHANG | os.WUNTRACED | os.WCONTINUED))[0]:
            yield change
