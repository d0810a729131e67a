"""How the failure of a daemon or an index handler is told, with a Secret's data left out."""

import traceback

from oarlock._errors import PermanentError, TemporaryError
from oarlock.common.errors import UsageError
from oarlock.common.jsonable import NotJson
from oarlock.common.logs import ObjectLogger
from oarlock.common.resources import Json, Resource
from oarlock.workers.progress.outcome import describe
from oarlock.workers.secrecy import scrub

_NO_TRACE = (TemporaryError, PermanentError, NotJson, UsageError)  # their message says it all


def safe_message(resource: Resource, body: Json, error: BaseException) -> str:
    return scrub(describe(error), body) if resource.secret else describe(error)


def log_failure(logger: ObjectLogger, resource: Resource, error: BaseException, text: str) -> None:
    """Log `text`, with the trace if the error was not raised on purpose."""
    log = logger.warning if isinstance(error, TemporaryError) else logger.error
    if isinstance(error, _NO_TRACE):
        log("%s", text)
    elif resource.secret:
        log("%s\n%s", text, "".join(traceback.format_tb(error.__traceback__)).rstrip())
    else:
        log("%s", text, exc_info=error)
