"""The object that a pass is about: its latest body, and the record that counts."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import orjson

from oarlock._declaring.handlers import Handler
from oarlock.common.errors import OarlockError
from oarlock.common.logs import ObjectLogger
from oarlock.common.queue.claims import Claim
from oarlock.common.resources import Json
from oarlock.workers.program.calls import object_arguments
from oarlock.workers.program.kinds import Kind
from oarlock.workers.progress import codec
from oarlock.workers.progress.agenda import Agenda, Change, Situation, Wait
from oarlock.workers.progress.due import assess
from oarlock.workers.progress.inputs import Inputs
from oarlock.workers.progress.notes import Edit, Interruption, Notes
from oarlock.workers.progress.record import Cause, Record
from oarlock.workers.runtime import Runtime


class ObjectGone(OarlockError):
    """The API server no longer has an object with this UID."""


class Subject:
    # These follow from the body, and are replaced with it.
    inputs: Inputs
    stored: Record | None  # the record that the object carries
    record: Record | None  # the one that counts
    unreadable: codec.Unreadable | None

    def __init__(self, runtime: Runtime, kind: Kind, claim: Claim, generation: str) -> None:
        self.runtime = runtime
        self.kind = kind
        self.claim = claim
        self.generation = generation
        self.notes = Notes.decode(claim.notes)
        self.memo = runtime.memos.get(claim.lane, claim.key)
        self.waits: dict[str, Wait | None] = {}
        self.hold: Wait | None = None  # why no handler at all may run
        self.ran: list[str] = []  # the handlers that this pass has called
        self.slow = False  # the pass has run long enough to show as Processing
        self.fetched = False  # the body came from the API server, not from Redis
        self.body: Json = orjson.loads(claim.body)
        self._read: tuple[str, Record] | None = None  # the last annotation that was written or decoded
        self._idle: tuple[Record | None, Inputs, Agenda] | None = None  # see `note_idle`

        self._read_marks()
        self._take(self.body)

    @cached_property
    def logger(self) -> ObjectLogger:
        return ObjectLogger(self.kind.resource, self.body)

    @property
    def metadata(self) -> Json:
        metadata: Json = self.body["metadata"]
        return metadata

    @property
    def version(self) -> str:
        return str(self.metadata["resourceVersion"])

    @property
    def deleting(self) -> bool:
        return "deletionTimestamp" in self.metadata

    @property
    def served(self) -> bool:
        """One that has been ours is seen through its deletion in any case, or our finalizer would strand it."""
        return self.runtime.dialect.serves(self.kind.resource, self.body) or (self.deleting and bool(self.stored))

    @property
    def finalizers(self) -> set[str]:
        """Ours, and those that stand for it."""
        return {self.kind.names.finalizer, *self.runtime.dialect.former_finalizers}

    @property
    def finalized(self) -> bool:
        return not self.finalizers.isdisjoint(self.metadata.get("finalizers") or ())

    @property
    def has_daemons(self) -> bool:
        """Whether any still run: here or, if this is a job, in the worker that has its shard."""
        return "pinned" in self.claim.marks if self.runtime.job_queue else self.runtime.daemons.running(self.claim.key)

    def wanted_daemons(self, agenda: Agenda) -> Sequence[Handler]:
        """None while it backs off from crashes, which they may have caused."""
        return () if self.hold and self.hold.failing else agenda.daemons

    def fetch(self) -> Json | None:
        body = self.runtime.api.get(self.kind.resource, self.metadata.get("namespace"), self.metadata["name"])
        return body if body and body["metadata"]["uid"] == self.metadata["uid"] else None

    def refresh(self) -> None:
        """Replace the body with a live one."""
        body = self.fetch()
        if body is None:
            raise ObjectGone
        self.accept(body)

    def accept(self, reply: Json) -> None:
        """Go on from what the API server has just answered."""
        reply["metadata"].pop("managedFields", None)
        self.fetched = True
        self.notes.unsure = self.notes.stale = False
        self.runtime.indices.notice(self.claim.key, reply)
        self._take(reply)

    def wrote(self, record: Record, text: str | None = None) -> None:
        """Note a record as saved: as this annotation, or else in the notes alone."""
        self.notes.record = record
        self._read = (text, record) if text else None
        if text is None:
            self._take(self.body)

    def draft(self, record: Record) -> Record:
        """Keep a first record until it is written. It says what the first handler saw, which a later body cannot."""
        self.notes.record = self.record = record
        return record

    def inputs_of(self, body: Json) -> Inputs:
        return Inputs(body, secret=self.kind.resource.secret, ignored=self.runtime.dialect.bookkeeping)

    def arguments(self, inputs: Inputs, change: Change | None) -> dict[str, Any]:
        return object_arguments(self.runtime, self.kind.resource, inputs.body, change, self.memo, self.logger)

    def assess(self, record: Record | None = None, inputs: Inputs | None = None) -> Agenda:
        """What is due: as things stand, or given a record and inputs that are about to be written."""
        record, inputs, now = record or self.record, inputs or self.inputs, time.time()
        if self._idle and self._idle[0] is record and self._idle[1] is inputs:
            return self._idle[2]
        self._note_edit(inputs, now)
        new = not (record and record.created)
        if new and "listed" not in self.claim.marks:
            self._skip_resuming()
        agenda = assess(
            Situation(
                self.kind.recorded,
                inputs,
                record,
                self.notes,
                now,
                self.arguments,
                self.generation,
                self.finalized,
                self.runtime.settings.release_after_failure,
                self.waits,
                self.slow,
            )
        )
        self.notes.ticks = dict(agenda.ticks)
        if new and not (record is None and agenda.record and agenda.record.created):
            self._skip_resuming()  # unless it was there before, and has no create handler to take it up
        if record is self.record and inputs is self.inputs:
            self.note_idle(agenda)
        return agenda

    def note_idle(self, agenda: Agenda) -> None:
        """If nothing is due and the record says so, that holds until the body or the record is replaced."""
        if not (agenda.tasks or agenda.daemons or self.kind.curious) and agenda.record == self.record:
            self._idle = self.record, self.inputs, agenda

    def _read_marks(self) -> None:
        if "released" in self.claim.marks:
            self.notes = Notes(stale=True)
        notes = self.notes
        for mark in self.claim.marks:
            name, _, detail = mark.partition(":")
            if name == "stale":
                notes.stale = True
            elif name == "interrupted":
                serial, _, handler = detail.partition(":")
                notes.interrupted = Interruption(int(serial), handler)
            elif name == "poke" and detail not in notes.poked:
                notes.poked.append(detail)
            elif name == "retry":
                notes.retry = notes.record.serial if notes.record else 0
                notes.hold = None

    def _take(self, body: Json) -> None:
        self.body = body
        self.inputs = self.inputs_of(body)
        self.stored = self.record = self.unreadable = None
        if self.kind.recorded:
            self.stored = self.notes.record if self.kind.observed else self._decode()
            self.record = self._amended(self._choose())

    def _decode(self) -> Record | None:
        annotations: Mapping[str, str] = self.metadata.get("annotations") or {}
        text = annotations.get(self.kind.names.progress)
        if text is None:
            return None
        if self._read and self._read[0] == text:
            return self._read[1]
        try:
            record = codec.decode(text, self.metadata["uid"])
        except codec.Unreadable as problem:
            self.unreadable = problem
            return None
        self._read = (text, record) if record else None
        return record

    def _choose(self) -> Record | None:
        """The annotation, unless it has been erased, damaged or put back to an older one and Redis has better."""
        stored, copy = self.stored, self.notes.record
        if stored and (copy is None or stored.serial >= copy.serial):
            self.notes.record = stored.completed_from(copy)
            return self.notes.record
        if self.unreadable and self.unreadable.future:
            return None
        released = self.deleting and not (stored or self.finalized)  # by `oarlock release`
        if copy and not (released and copy.serial):
            self.unreadable = None
            return copy
        if self.unreadable and (self.deleting or "retry" in self.claim.marks):
            self.unreadable = None
            return Record.unknown(self.metadata["uid"])
        if self.unreadable or self.kind.observed:
            return None
        inherited = self.runtime.dialect.inherit(self.kind, self.body, self.fetch)
        return inherited and self.draft(inherited)

    def _amended(self, record: Record | None) -> Record | None:
        """With what only Redis knows. Once that has been written, the serial moves on and it no longer applies."""
        notes = self.notes
        if record and notes.retry == record.serial:
            record = record.retried()
        if record and notes.interrupted and notes.interrupted.serial == record.serial:
            entry = record.entry(notes.interrupted.handler)
            record = record.with_entry(notes.interrupted.handler, replace(entry, owed=entry.owed or Cause.UPDATE))
        return record

    def _skip_resuming(self) -> None:
        """An object that is being created here needs none."""
        self.notes.resumed.update(dict.fromkeys(self.kind.resumers, self.generation))

    def _note_edit(self, inputs: Inputs, now: float) -> None:
        notes = self.notes
        if self.kind.idle_timers and (not notes.edited or notes.edited.digest != inputs.snapshot().digest):
            notes.edited = Edit(inputs.snapshot().digest, now)
