"""One supervised process: how it is forked, what it can tell its supervisor, and how it ends."""

import _thread
import atexit
import contextlib
import fcntl
import logging
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable
from typing import NoReturn

import orjson

from oarlock.common import logs
from oarlock.common.errors import UsageError
from oarlock.common.resources import Json

logger = logging.getLogger(__name__)

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_ALL_SIGNALS = (*STOP_SIGNALS, signal.SIGCHLD)
_EXIT_HOOKS = 5.0  # seconds for those of `atexit`, where error trackers send their last reports


class Link:
    """What a child has of its supervisor."""

    def __init__(self, channel: int) -> None:
        self._channel = channel
        self._lock = threading.Lock()

    def report(self, message: Json) -> None:
        """Send a message to the supervisor, which hands it to this child's role."""
        self._send({"report": message})

    def catch_stop(self) -> threading.Event:
        """From now on SIGTERM sets the returned event. Until now it ended the process, which had nothing to finish."""
        stop = threading.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            # In a thread, since the signal may have interrupted the holder of the event's own lock.
            signal.signal(number, lambda *_: _thread.start_new_thread(stop.set, ()))
        os.register_at_fork(after_in_child=_default_signals)  # a handler's own forks must stay stoppable
        return stop

    def _send(self, message: Json) -> None:
        data = orjson.dumps(message) + b"\n"
        with self._lock:
            while data:
                data = data[os.write(self._channel, data) :]


class Child:
    """The supervisor's end of a process that leads its own process group."""

    def __init__(self, name: str, main: Callable[[Link], None], foreign: Iterable[int]) -> None:
        """Fork and run `main`. The child closes the `foreign` descriptors."""
        self.frozen = False  # by SIGSTOP
        self.error: str | None = None  # the message of the UsageError that it ended with
        self.hung_up = False
        self._unread = b""
        self.channel, channel = os.pipe()
        lifeline, self._lifeline = os.pipe()
        _flush()
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _ALL_SIGNALS)  # until the child has dropped our handlers
        try:
            self.pid = os.fork()
            if self.pid == 0:
                _live(name, main, Link(channel), lifeline, [*foreign, *self.descriptors])
        except OSError:
            self.close()
            raise
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            os.close(channel)
            os.close(lifeline)
        os.set_blocking(self.channel, False)

    @property
    def descriptors(self) -> tuple[int, int]:
        return self.channel, self._lifeline

    def read(self) -> list[Json]:
        """The reports that have arrived."""
        with contextlib.suppress(BlockingIOError):
            while data := os.read(self.channel, 65536):
                self._unread += data
            self.hung_up = True
        *lines, self._unread = self._unread.split(b"\n")
        messages = [orjson.loads(line) for line in lines]
        self.error = next((message["error"] for message in messages if "error" in message), self.error)
        return [message["report"] for message in messages if "report" in message]

    def terminate(self) -> None:
        """Ask it to stop. Its own children are left to finish with it."""
        os.kill(self.pid, signal.SIGTERM)

    def kill(self) -> None:
        os.kill(self.pid, signal.SIGKILL)  # it may not have made its group yet
        self.kill_group()

    def kill_group(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):  # macOS refuses for a group of zombies
            os.killpg(self.pid, signal.SIGKILL)

    def close(self) -> None:
        for descriptor in self.descriptors:
            os.close(descriptor)


def _live(name: str, main: Callable[[Link], None], link: Link, lifeline: int, foreign: list[int]) -> NoReturn:
    code = 1
    try:
        atexit._clear()  # those hooks clean up what is the supervisor's
        # A session rather than only a group: Ctrl-C stays the supervisor's, yet a debugger may read the terminal.
        os.setsid()
        _die_with_supervisor(lifeline)
        for descriptor in foreign:
            os.close(descriptor)
        signal.set_wakeup_fd(-1)
        _default_signals()
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _ALL_SIGNALS)
        logs.name_process(name)
        main(link)
        code = 0
    except UsageError as error:
        link._send({"error": str(error).encode(errors="backslashreplace").decode()})
    except SystemExit as ending:
        code = ending.code if isinstance(ending.code, int) else 1
    except BaseException:
        logger.exception("This process failed.")
    finally:
        _leave(code)


def _leave(code: int) -> NoReturn:
    """Exit without waiting for stray threads, and without returning into the supervisor's code."""
    try:
        _flush()
        threading.Timer(_EXIT_HOOKS, os._exit, [code]).start()
        atexit._run_exitfuncs()
        _flush()
    finally:
        os._exit(code)


def _die_with_supervisor(lifeline: int) -> None:
    """Have this whole group killed when the pipe's other end closes, however the supervisor ends."""
    if sys.platform == "linux":
        # The kernel sends the signal, so it arrives even while a C call holds the GIL.
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)

    def wait() -> None:
        os.read(lifeline, 1)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=wait, name="lifeline", daemon=True).start()


def _default_signals() -> None:
    for number in _ALL_SIGNALS:
        signal.signal(number, signal.SIG_DFL)


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):  # closed, replaced, or nobody reads it any more
            stream.flush()
