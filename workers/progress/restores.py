"""A record that has come back from the past: with all of etcd, or from a copy in Redis that may lag."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from oarlock._declaring.handlers import Handler, Trigger
from oarlock.workers.progress.baselines import UNBORN
from oarlock.workers.progress.inputs import Inputs
from oarlock.workers.progress.record import Cause, Entry, Record


def rewound(restored: Record, undone: Record, handlers: Mapping[str, Sequence[Handler]]) -> Record:
    """The record that a restore of etcd has brought back, with a call owed to each handler that has acted since.

    Such a handler keeps the baseline that it has in the `undone` record, since the outside world was not restored.
    """
    record, untranslated = restored, dict(restored.untranslated)
    for id, later in undone.entries.items():
        entry, triggers = restored.entry(id), {handler.trigger for handler in handlers.get(id, ())}
        if later.baseline is None or _calls(later) == _calls(entry) or (later.baseline == UNBORN and not later.owed):
            continue
        if Trigger.RECONCILE in triggers:
            owed: str | None = Cause.RECONCILE
        elif entry.baseline or later.owed == Cause.UPDATE or Trigger.FIELD in triggers:
            owed = Cause.UPDATE
        else:
            owed = None  # it may only have inherited this baseline, so it is due only if that is not the present
        owed = Cause.CREATE if entry.owed == Cause.CREATE else owed
        record = record.with_entry(id, Entry(later.baseline, entry.done, owed, children=entry.children))
        untranslated[id] = undone.untranslated.get(id) or undone.api_version or ""
    untranslated = {id: version for id, version in untranslated.items() if version not in ("", record.api_version)}
    return replace(record, values={**undone.values, **record.values}, untranslated=untranslated)


def _calls(entry: Entry) -> tuple[str | None, ...]:
    """What differs once a handler has been called on other inputs."""
    return entry.baseline, entry.owed, entry.tried


def doubted(copy: Record, followers: Iterable[Handler], inputs: Inputs) -> Record:
    """With a call owed to each handler, since it may have acted on inputs that have been put back since the copy.

    A handler whose field is absent is spared, as it most likely has never been called.
    """
    for handler in followers:
        entry = copy.entry(handler.id)
        if not entry.owed and inputs.value(handler.field) is not None:
            copy = copy.with_entry(handler.id, replace(entry, owed=Cause.UPDATE))
    return copy


def undeleted(record: Record) -> Record:
    """For an object that is not being deleted: without what its delete handlers did in a deletion that was undone."""
    for id, entry in record.entries.items():
        if Cause.DELETE in (entry.owed, entry.done):
            done = None if entry.done == Cause.DELETE else entry.done
            kept = Entry(entry.baseline, children=entry.children) if entry.owed == Cause.DELETE else entry
            record = record.with_entry(id, replace(kept, done=done))
    return record
