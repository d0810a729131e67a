"""Which record counts: the object's annotation, or the copy in Redis?"""

from typing import TypeAlias

from oarlock.common.names import Names
from oarlock.common.resources import Json
from oarlock.workers.progress import codec
from oarlock.workers.progress.codec import Unreadable
from oarlock.workers.progress.record import Record

Reading: TypeAlias = Record | Unreadable | None


def annotation(body: Json, names: Names) -> str | None:
    text: str | None = (body["metadata"].get("annotations") or {}).get(names.progress)
    return text


def read(body: Json, names: Names) -> Reading:
    """The record that an object carries, or why it cannot be read."""
    text = annotation(body, names)
    try:
        return None if text is None else codec.decode(text, body["metadata"]["uid"])
    except Unreadable as problem:
        return problem


def choose(stored: Reading, copy: Record | None, *, released: bool = False) -> Reading:
    """The annotation's, unless that has been erased, damaged or put back to an older one, and there is a copy.

    A newer Oarlock's record is never replaced. `released` means that `oarlock release` removed the record on purpose.
    """
    if isinstance(stored, Record) and (copy is None or stored.serial >= copy.serial):
        return stored.completed_from(copy)
    if isinstance(stored, Unreadable) and stored.future:
        return stored
    return copy if copy and not (released and copy.serial) else stored
