"""The one event loop on which a process's `async` handlers run."""

import asyncio
import inspect
import threading
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from types import FrameType
from typing import Any

from oarlock.workers.program.forks import EndsForks


class Loop:
    """Its own, in a thread, unless it is given the running loop of a program that embeds the operator."""

    def __init__(self, loop: asyncio.AbstractEventLoop | None = None, *, threads: int = 0) -> None:
        self._own = loop is None
        self.loop = loop or asyncio.new_event_loop()
        self._awaited: dict[int, Awaitable[Any]] = {}  # by the thread that waits for it
        if self._own:
            # Each handler may be waiting in `to_thread`, and its sub-handlers too.
            self.loop.set_default_executor(_Threads(2 * threads + 32, "asyncio"))
            threading.Thread(target=self._serve, name="loop", daemon=True).start()

    def call(self, fn: Callable[..., Any], arguments: Mapping[str, Any]) -> Any:
        """Call a function in this thread, and wait for whatever it returns that can be awaited."""
        with EndsForks():
            result = fn(**arguments)
        if not inspect.isawaitable(result):
            return result
        self._awaited[threading.get_ident()] = result
        try:
            value, error = asyncio.run_coroutine_threadsafe(_caught(result), self.loop).result()
        finally:
            del self._awaited[threading.get_ident()]
        if error is not None:
            raise error
        return value

    def frames_awaited_by(self, thread: int) -> list[FrameType]:
        """The stack of the coroutine that a thread is waiting for, outermost first."""
        frames, step = [], self._awaited.get(thread)
        while frame := getattr(step, "cr_frame", None):
            frames.append(frame)
            step = getattr(step, "cr_await", None)
        return frames

    def close(self) -> None:
        if self._own:
            self.loop.call_soon_threadsafe(self.loop.stop)

    def _serve(self) -> None:
        with closing(self.loop):
            self.loop.run_forever()


class _Threads(ThreadPoolExecutor):
    """The threads of `asyncio.to_thread`."""

    def submit(self, fn: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Future[Any]:
        def run() -> Any:
            with EndsForks():
                return fn(*arguments, **keywords)

        return super().submit(run)


async def _caught(awaitable: Awaitable[Any]) -> tuple[Any, BaseException | None]:
    try:
        with EndsForks():
            return await awaitable, None
    except BaseException as error:  # SystemExit would otherwise stop the loop for all handlers
        return None, error
