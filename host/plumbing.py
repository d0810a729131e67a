"""What several sorts of process need: a ready store, and a thread beside their main work."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from oarlock.common.options import Options
from oarlock.common.queue.connection import connect, wait_until_ready
from oarlock.common.queue.store import Store


def open_store(options: Options, stop: threading.Event) -> Store:
    """Return the store once Redis is ready, or `stop` is set."""
    client = connect(options.redis)
    wait_until_ready(client, options.redis, stop)
    return Store(options.name, client)


@contextmanager
def in_thread(name: str, target: Callable[[threading.Event], None]) -> Iterator[threading.Event]:
    """Run `target` in a thread during the block. At the end, set the event that both were given, and join it."""
    ended = threading.Event()
    thread = threading.Thread(target=target, args=(ended,), name=name, daemon=True)
    thread.start()
    try:
        yield ended
    finally:
        ended.set()
        thread.join()
