"""`oarlock.run` and `oarlock.operator`: an operator as one task of the caller's program."""

import asyncio
import concurrent.futures
import logging
import signal
import sys
import threading
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeAlias, TypedDict, Unpack

import click

from oarlock._declaring.registry import Registry, get_default_registry
from oarlock._settings import Settings
from oarlock.common.errors import UsageError
from oarlock.common.options import Options
from oarlock.host import flags
from oarlock.host.embedded import Embedded
from oarlock.workers.program.dialect import Dialect

Flag: TypeAlias = asyncio.Event | asyncio.Future[Any] | threading.Event | concurrent.futures.Future[Any]

logger = logging.getLogger(__name__)

_GLANCE = 0.05


class Choices(TypedDict, total=False):
    """Those that are also flags default to their OARLOCK_* variables."""

    name: str
    redis: str
    namespaces: Collection[str]
    affinity: str
    threads: int
    lease: float
    grace: float
    metrics: str
    liveness: str
    registry: Registry
    settings: Settings
    memo: Any
    stop_flag: Flag
    ready_flag: Flag


def run(**choices: Unpack[Choices]) -> None:
    """Run the operator in this process, until SIGTERM, Ctrl-C or the `stop_flag`."""
    asyncio.run(operator(**choices))


async def operator(**choices: Unpack[Choices]) -> None:
    """As `run`, with async handlers on the running loop. Cancelling it stops the operator in good order."""
    given: dict[str, Any] = dict(choices)
    registry = given.pop("registry", None) or get_default_registry()
    memo, settings, stop_flag, ready_flag = (
        given.pop(key, None) for key in ("memo", "settings", "stop_flag", "ready_flag")
    )
    with failing_aloud(ready_flag):
        if unknown := choices.keys() - Choices.__annotations__.keys():
            raise UsageError(f"There is no option {min(unknown)}=. There are: {', '.join(Choices.__annotations__)}.")
        await serve(Embedded(registry, options_from(**given), Dialect(), memo, settings), stop_flag, ready_flag)


@contextmanager
def failing_aloud(ready_flag: Flag | None) -> Iterator[None]:
    """Log an error and hand it to the flag, since a program that waits for the flag does not watch the task."""
    try:
        yield
    except Exception as error:
        logger.error("The operator has failed: %s", error, exc_info=not isinstance(error, UsageError))
        _raise(ready_flag, error)
        raise


def options_from(**given: Any) -> Options:
    """Read and check them as the command does its flags and variables."""
    command = click.command()(flags.together(flags.name, flags.redis, flags.scope, flags.workers)(lambda: None))
    words = []
    for parameter in command.params:
        value = given.get(parameter.name or "")
        if value is True:
            words.append(parameter.opts[-1])
        elif value is not None and value is not False:
            many = parameter.multiple and not isinstance(value, str)
            words += [f"{parameter.opts[-1]}={each}" for each in (value if many else [value])]
    try:
        values = command.make_context("oarlock", words).params
    except click.ClickException as error:
        raise UsageError(error.format_message()) from None
    return embedded_options(values)


def embedded_options(values: dict[str, Any], name: str | None = None) -> Options:
    """Where the name may be left out, it is `name`, or else the program's."""
    if values["processes"] != 1:
        raise UsageError("An embedded operator is one process. For more, use `oarlock run --processes`.")
    lasting = values["redis"] or flags.in_cluster()
    return flags.to_options(values, default_name=None if lasting else name or _name_of_program())


async def serve(embedded: Embedded, stop_flag: Flag | None, ready_flag: Flag | None) -> None:
    loop, stop = asyncio.get_running_loop(), threading.Event()
    outcome: concurrent.futures.Future[None] = concurrent.futures.Future()

    def on_ready() -> None:
        loop.call_soon_threadsafe(_raise, ready_flag)

    def work() -> None:
        try:
            embedded.run(loop, stop, on_ready)
        except BaseException as error:
            outcome.set_exception(error)
        else:
            outcome.set_result(None)

    threading.Thread(target=work, name="operator", daemon=True).start()
    cancelled = None
    with _stopping_on_signals(loop, stop):
        while not outcome.done():
            if _is_raised(stop_flag):  # polled, as no one way of waiting fits all four kinds of flag
                stop.set()
            try:
                await asyncio.sleep(_GLANCE)
            except asyncio.CancelledError as error:
                cancelled = error  # the handlers need this loop until they have finished
                stop.set()
    outcome.result()
    if cancelled:
        raise cancelled


@contextmanager
def _stopping_on_signals(loop: asyncio.AbstractEventLoop, stop: threading.Event) -> Iterator[None]:
    """Only for signals that the program does not handle itself. A second one is not caught."""

    def caught(*_: object) -> None:
        restoring.close()
        loop.call_soon_threadsafe(stop.set)

    with ExitStack() as restoring:
        if threading.current_thread() is threading.main_thread():
            # `asyncio.run` turns Ctrl-C into a cancellation, which would also hit the handlers' own tasks.
            for number in (signal.SIGTERM, signal.SIGINT):
                present = signal.getsignal(number)
                by_asyncio = isinstance(getattr(getattr(present, "func", None), "__self__", None), asyncio.Runner)
                if by_asyncio or present in (signal.SIG_DFL, signal.default_int_handler):
                    restoring.callback(signal.signal, number, signal.signal(number, caught))
        yield


def _is_raised(flag: Flag | None) -> bool:
    if flag is None:
        return False
    return flag.done() if isinstance(flag, asyncio.Future | concurrent.futures.Future) else flag.is_set()


def _raise(flag: Flag | None, error: Exception | None = None) -> None:
    """An Event cannot carry an error, so after one it stays unset."""
    if isinstance(flag, asyncio.Future | concurrent.futures.Future):
        with suppress(asyncio.InvalidStateError, concurrent.futures.InvalidStateError):
            flag.set_result(None) if error is None else flag.set_exception(error)
    elif flag is not None and error is None:
        flag.set()


def _name_of_program() -> str:
    script = Path(getattr(sys.modules["__main__"], "__file__", None) or "operator")
    return flags.derive_name((), (script.parent.name if script.stem == "__main__" else script.stem,))
