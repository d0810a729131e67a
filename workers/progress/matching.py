"""Whether a handler's filters let it see an object. They may call the operator's own callbacks, which may raise."""

import inspect
from functools import lru_cache
from types import CodeType
from typing import Any

from oarlock._declaring.filters import MISSING, PRESENT, Arguments, matches_metadata, matches_value
from oarlock._declaring.functions import innermost
from oarlock._declaring.handlers import Handler
from oarlock.common.jsonable import dig
from oarlock.common.resources import Json

_OF_A_CHANGE = frozenset({"old", "new", "diff", "reason"})


def matches_state(handler: Handler, body: Json, arguments: Arguments) -> bool:
    """All filters, for a handler that looks at the object as it is."""
    if not matches_metadata(handler, body, arguments):
        return False
    if handler.field:
        criterion = PRESENT if handler.value is None else handler.value
        if not matches_value(criterion, _or_missing(dig(body, handler.field)), arguments):
            return False
    return matches_when(handler, arguments)


def matches_change(handler: Handler, old: Any, new: Any, arguments: Arguments) -> bool:
    """The filters on a change of the handler's inputs. Labels and annotations are not among them."""
    before, after = _or_missing(old), _or_missing(new)
    return (
        (matches_value(handler.value, after, arguments) or matches_value(handler.value, before, arguments))
        and matches_value(handler.old, before, arguments)
        and matches_value(handler.new, after, arguments)
        and matches_when(handler, arguments)
    )


def matches_when(handler: Handler, arguments: Arguments) -> bool:
    return handler.when is None or bool(handler.when(**arguments()))


def judges_change(handler: Handler) -> bool:
    """Whether its `when=` names an argument that describes a change, rather than the object."""
    code = getattr(innermost(handler.when), "__code__", None) if handler.when else None
    return code is not None and _names_change(code)


@lru_cache(maxsize=1024)
def _names_change(code: CodeType) -> bool:
    return not _OF_A_CHANGE.isdisjoint(inspect.getargs(code).args)


def _or_missing(value: Any) -> Any:
    return MISSING if value is None else value
