"""Whether a handler's filters let it see an object. They may call the operator's own callbacks, which may raise."""

from typing import Any

from oarlock._filters import MISSING, PRESENT, Arguments, matches_metadata, matches_value
from oarlock._handlers import Handler
from oarlock.common.jsonable import dig
from oarlock.common.resources import Json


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


def _or_missing(value: Any) -> Any:
    return MISSING if value is None else value
