"""Runs the `on.probe` handlers whenever the command's endpoint asks for them."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from oarlock._declaring.handlers import Trigger
from oarlock.common.errors import UsageError
from oarlock.common.jsonable import jsonable
from oarlock.common.reports import Reporter
from oarlock.common.resources import Json
from oarlock.workers.program.program import Program, StopRequested

logger = logging.getLogger(__name__)

_GLANCE = 0.05


@contextmanager
def probing(program: Program, reporter: Reporter) -> Iterator[None]:
    """For a program that has started.

    The report's `probes` holds `results` by id, the ids that `failed`, when they were taken (`at`), and since when
    they have been `running`, if they are.
    """
    ended = threading.Event()
    if program.registry.of(Trigger.PROBE):
        if reporter.folder:
            reporter.probes = {"results": {}, "failed": [], "at": None, "running": None}
            threading.Thread(target=_serve, args=(program, reporter, ended), name="probes", daemon=True).start()
        else:
            logger.info("The probe handlers are never called, as neither --liveness nor --metrics was given.")
    try:
        yield
    finally:
        ended.set()
        reporter.probes = None


def _serve(program: Program, reporter: Reporter, ended: threading.Event) -> None:
    answered = 0.0
    while not ended.wait(_GLANCE):
        if reporter.probes and reporter.probes_asked_at() > answered:
            reporter.probes = reporter.probes | {"running": time.monotonic()}
            outcome = _probe(program)
            answered = time.monotonic()
            if not ended.is_set():
                reporter.probes = outcome | {"at": answered, "running": None}
                reporter.write()


def _probe(program: Program) -> Json:
    results, failed = {}, []
    for handler in program.activities(Trigger.PROBE):
        # The reason goes only to the log: it may hold what a port without a login must not show.
        try:
            if (result := program.run_until_done(handler, None)) is not None:  # whoever asks will ask again
                results[handler.id] = jsonable(result, f"the result of the probe {handler.id!r}")
            continue
        except StopRequested:
            pass  # it has been logged
        except UsageError as error:
            logger.error("%s", error)
        except BaseException:
            logger.exception("The probe %r failed.", handler.id)
        failed.append(handler.id)
    return {"results": results, "failed": failed}
