"""What comes of any handler's call: its result goes in the patch, and its failure is told without a Secret's data."""

import traceback
from collections.abc import Mapping
from typing import Any

from oarlock._arguments.patch import Patch
from oarlock._declaring.handlers import Handler
from oarlock._errors import PermanentError, TemporaryError
from oarlock.common.errors import UsageError
from oarlock.common.jsonable import NotJson, jsonable
from oarlock.common.logs import ObjectLogger
from oarlock.common.resources import Json, Resource
from oarlock.workers.helpers.secrecy import scrub
from oarlock.workers.progress.outcome import describe

_NO_TRACE = (TemporaryError, PermanentError, NotJson, UsageError)  # their message says it all


def store_result(patch: Patch, handler: Handler, result: Any) -> None:
    if result is not None:
        value, earlier = jsonable(result, "the result"), patch.status.get(handler.id)
        merges = isinstance(value, dict) and isinstance(earlier, Mapping)
        patch.status[handler.id] = {**earlier, **value} if merges else value  # type: ignore[dict-item]


def safe_message(resource: Resource, body: Json, error: BaseException) -> str:
    return scrub(describe(error), body) if resource.secret else describe(error)


def log_failure(log: ObjectLogger, error: BaseException, text: str, *, secret: bool, final: bool = False) -> None:
    """Log `text`, with the trace if the error was not raised on purpose. If `secret`, with only its frames."""
    say = log.warning if isinstance(error, TemporaryError) and not final else log.error
    if isinstance(error, _NO_TRACE):
        say("%s", text)
    elif secret:
        say("%s\n%s", text, "".join(traceback.format_tb(error.__traceback__)).rstrip())
    else:
        say("%s", text, exc_info=error)
