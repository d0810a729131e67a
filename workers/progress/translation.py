"""Moves a record's baselines to another version of the kind, so that only edits count as changes."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

from oarlock.common.jsonable import dig, same
from oarlock.workers.progress import reshaping
from oarlock.workers.progress.baselines import UNBORN
from oarlock.workers.progress.inputs import NOTHING, UNKNOWN, Field, Inputs, Snapshot, snapshot, within_essence
from oarlock.workers.progress.outcome import Outcome
from oarlock.workers.progress.record import Entry, Record
from oarlock.workers.progress.schedule import Schedule


def next_source(record: Record, version: str, known: Mapping[str, Any]) -> str | None:
    """A version that must be translated from before the `known` handlers can be assessed in `version`."""
    if record.api_version not in (version, None):
        return record.api_version
    return next((source for id, source in record.untranslated.items() if id in known), None)


@dataclass(frozen=True)
class Translation:
    """One state of an object in two shapes. What differed from `before` differs from `after` once it is translated."""

    source: str  # the apiVersion of `before`
    before: Inputs | None  # None if the old shape cannot be had: then a value that has only moved is no change
    after: Inputs
    with_status: bool = True  # `before` holds the status too
    edited: bool = False  # with no `before`: the object is known to have been edited since it was settled
    converted: Inputs | None = None  # `after`, without the edits that `before` does not show

    def record(self, record: Record, fields: Mapping[str, Field]) -> Record:
        """`fields` has the handlers that this code knows. The others' entries wait for code that does."""
        target, values = self.after.body["apiVersion"], dict(record.values)
        versions = {id: record.untranslated.get(id, record.api_version) for id in record.entries}
        settled, entries, own = record.settled, dict(record.entries), record.api_version == self.source
        if own:
            moved = self._settled(record, {field for field in fields.values() if field and not within_essence(field)})
            settled = {name: each.digest for name, each in moved.items()}
            values |= dict(moved.values())
        wholes = (
            (record.values.get(record.settled.get("", "")), values.get(settled.get("", ""))) if own else (None, None)
        )
        for id in (id for id, version in versions.items() if version == self.source and id in fields):
            entries[id], value = self._entry(entries[id], fields[id], record, *wholes)
            values |= dict(value)
            versions[id] = target
        for id, field in fields.items() if own else ():
            if field and id not in entries and (removed := self._removed(record, id, field, fields)):
                entries[id] = Entry(removed)
        version = target if own else record.api_version
        untranslated = {
            id: each for id, each in versions.items() if each and each != version and _has_digests(entries[id])
        }
        return replace(
            record, settled=settled, entries=entries, values=values, api_version=version, untranslated=untranslated
        )

    def outcome(self, outcome: Outcome, field: Field, translated: Record) -> Outcome | None:
        """An outcome that has yet to be written. None if its patch may not fit, so that its handler must run again."""
        for key in outcome.patch.keys() - {"metadata"}:
            if self.before and not same(self.before.body.get(key), self.after.body.get(key)):
                return None
            if not self.before and key != "status":
                return None
        entry = outcome.entry and replace(outcome.entry, baseline=translated.entry(outcome.handler).baseline)
        return replace(outcome, entry=entry, shown=outcome.shown and self.snapshot(outcome.shown, field))

    def schedule(self, schedule: Schedule) -> Schedule:
        """A conversion is no edit to a timer with `idle=`."""
        if not (self.before and schedule.edited and schedule.edited.digest == self.before.snapshot().digest):
            return schedule
        return replace(schedule, edited=schedule.edited._replace(digest=self._converted(None).digest))

    def snapshot(self, earlier: Snapshot, field: Field) -> Snapshot:
        """An earlier state of a field, in the new shape."""
        if earlier.digest in (UNBORN, UNKNOWN):
            return earlier
        before, after = self._before(field), self.after.snapshot(field)
        if before is None:
            if earlier.value is None or (field and field[0] == "metadata"):
                return earlier
            guess = snapshot(reshaping.by_guess(earlier.value, after.value))
            return earlier if self.edited and not field and guess.digest == after.digest else guess
        converted = self._converted(field)
        if earlier.digest == before.digest:
            return converted
        if earlier.value is not None:
            undone = snapshot(reshaping.by_example(earlier.value, before.value, converted.value))
            if undone.digest != after.digest:
                return undone
        return earlier if earlier.digest != after.digest else Snapshot(UNKNOWN, None)

    def _before(self, field: Field) -> Snapshot | None:
        known = self.with_status or not field or within_essence(field)
        return self.before.snapshot(field) if self.before and known else None

    def _converted(self, field: Field) -> Snapshot:
        return (self.converted or self.after).snapshot(field)

    def _entry(
        self, entry: Entry, field: Field, record: Record, whole: Any, new_whole: Any
    ) -> tuple[Entry, list[Snapshot]]:
        before, after = self._before(field), self.after.snapshot(field)
        # Without `before`, a handler that has failed on what seems to be other inputs gets one more try.
        if before and entry.tried in (before.digest, after.digest):
            entry = replace(entry, tried=self._converted(field).digest if entry.tried == before.digest else UNKNOWN)
        if entry.baseline is None:
            return entry, []
        baseline = self.snapshot(Snapshot(entry.baseline, record.values.get(entry.baseline)), field)
        if field and within_essence(field) and new_whole and snapshot(dig(whole, field)).digest == entry.baseline:
            # Only the whole object shows an edit to a value that has moved into this field.
            inherited = snapshot(dig(new_whole, field))
            baseline = inherited if baseline.digest == after.digest else baseline
        return replace(entry, baseline=baseline.digest), [baseline]

    def _removed(self, record: Record, id: str, field: tuple[str, ...], known: Collection[str]) -> str | None:
        """The baseline that a handler had under its field's former name, if an edit has removed that field.

        No example shows where such a value would be now.
        """
        function = id.removesuffix(".".join(field))
        if self.after.value(field) is not None:
            return None
        for former, entry in record.entries.items():
            if former.startswith(function) and former not in known and former not in record.untranslated:
                before = self._before(tuple(former.removeprefix(function).split(".")))
                if before and before.digest == NOTHING and entry.baseline not in (None, NOTHING, UNBORN):
                    return entry.baseline
        return None

    def _settled(self, record: Record, followed: set[tuple[str, ...]]) -> dict[str, Snapshot]:
        """The whole object, and the fields outside it that this code follows."""
        earlier = {name: Snapshot(digest, record.values.get(digest)) for name, digest in record.settled.items()}
        moved = {"": self.snapshot(earlier.pop(""), None)} if "" in earlier else {}
        for field in followed:
            name = ".".join(field)
            if name in earlier:
                moved[name] = self.snapshot(earlier[name], field)
            elif renamed := self._renamed(earlier, field):
                moved[name] = renamed
        return moved

    def _renamed(self, earlier: Mapping[str, Snapshot], field: tuple[str, ...]) -> Snapshot | None:
        """The settled state of the field that has become this one."""
        present = self.after.snapshot(field).digest
        found = [
            each
            for name, each in earlier.items()
            if self.after.value(old := tuple(name.split("."))) is None
            and (self._before(old) or each).digest == present != NOTHING
        ]
        return min(found, key=lambda each: each.digest == present, default=None)  # if in doubt, one that has changed


def _has_digests(entry: Entry) -> bool:
    return bool(entry.baseline or entry.tried)
