"""A watcher inside a worker's process, for where it cannot have a process of its own."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from oarlock.common.kube.api import Api
from oarlock.common.metrics import Metrics
from oarlock.common.queue.budget import throttle_for
from oarlock.watcher.service import Watcher
from oarlock.workers.program.program import Program

logger = logging.getLogger(__name__)

_AFTER_A_FAULT = 1.0


@contextmanager
def watching(program: Program) -> Iterator[None]:
    """For a worker's `meanwhile`. Like any watcher, it stands by while another leads."""
    options, metrics, stop = program.options, Metrics(), threading.Event()
    api = Api(program.api.credentials, metrics=metrics, throttle=throttle_for(program.store, options.api_qps))

    def watch() -> None:
        while not stop.is_set():
            try:
                Watcher(options, api, program.store, metrics).run(stop)
            except Exception:
                logger.exception("The watcher failed, and starts again.")
                stop.wait(_AFTER_A_FAULT)

    thread = threading.Thread(target=watch, name="watcher", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
        api.close()
