"""What each handler that follows changes has last seen."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from oarlock._declaring.handlers import Handler, Trigger
from oarlock.common.jsonable import dig
from oarlock.workers.progress.inputs import NOTHING, UNKNOWN, Field, Inputs, Snapshot, snapshot, within_essence
from oarlock.workers.progress.record import Record

FOLLOWERS = frozenset({Trigger.UPDATE, Trigger.FIELD})

UNBORN = "+"
"""The baseline of an `on.field` handler that has yet to be called for the object's creation."""


def baseline(handler: Handler, record: Record, inputs: Inputs) -> Snapshot:
    """Its own, or else the one that it inherits. The value is None if it is absent or has been lost."""
    own = record.entry(handler.id).baseline
    if own == UNBORN or (own is None and handler.trigger is Trigger.FIELD and not record.created):
        return Snapshot(NOTHING if inputs.value(handler.field) is None else UNBORN, None)
    if own:
        return Snapshot(own, record.values.get(own))
    return settled(handler.field, record, inputs)


def settled(field: Field, record: Record, inputs: Inputs) -> Snapshot:
    """A field as it was when last nothing was due."""
    if field and not within_essence(field):
        digest = record.settled.get(".".join(field), NOTHING)
        return Snapshot(digest, record.values.get(digest))
    digest = record.settled.get("", UNKNOWN)
    if digest == inputs.snapshot().digest:
        return inputs.snapshot(field)
    whole = record.values.get(digest)
    if not field:
        return Snapshot(digest, whole)
    return Snapshot(UNKNOWN, None) if whole is None else snapshot(dig(whole, field))


def old_value(before: Snapshot, field: Field, inputs: Inputs) -> tuple[Any, bool]:
    """A handler's `old`, and whether it stands in for a value that was lost."""
    if before.digest == inputs.snapshot(field).digest:
        return inputs.value(field), False
    if before.value is None and before.digest not in (NOTHING, UNBORN):
        return (None if field else {}), True
    return inputs.readable(before.value, field), False


def explicit(record: Record, followers: Iterable[Handler], inputs: Inputs) -> Record:
    """With each inherited baseline written out, so that what it was inherited from may move."""
    for handler in followers:
        entry = record.entry(handler.id)
        if entry.baseline is None:
            inherited = baseline(handler, record, inputs)
            record = record.with_entry(handler.id, replace(entry, baseline=inherited.digest), inherited)
    return record


def settled_now(record: Record, followers: Iterable[Handler], inputs: Inputs) -> Record:
    """With the present as what a handler added in a later release inherits."""
    fields = {handler.field for handler in followers if handler.field and not within_essence(handler.field)}
    present = {"": inputs.snapshot()} | {".".join(field): inputs.snapshot(field) for field in fields}
    digests = {name: value.digest for name, value in present.items()}
    if digests.items() <= record.settled.items():
        return record
    return replace(record, settled={**record.settled, **digests}, values={**record.values, **dict(present.values())})
