"""Work beside the calling thread. Its threads are daemons, so none keeps a process from ending."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")


def submit(name: str, target: Callable[[], T]) -> Future[T]:
    """Call `target` in a new thread."""
    outcome: Future[T] = Future()

    def work() -> None:
        try:
            outcome.set_result(target())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=work, name=name, daemon=True).start()
    return outcome


@contextmanager
def in_thread(
    name: str, target: Callable[[threading.Event], None], *, patience: float | None = None
) -> Iterator[threading.Event]:
    """Run `target` during the block. Then set the event that both were given, and wait up to `patience` for it."""
    ended = threading.Event()
    thread = threading.Thread(target=target, args=(ended,), name=name, daemon=True)
    thread.start()
    try:
        yield ended
    finally:
        ended.set()
        thread.join(patience)
