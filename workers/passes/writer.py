"""Puts a handler's patch, the record and the finalizer on the object. Every write is conditional."""

import time
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime

from oarlock._helpers.conditions import with_condition
from oarlock.common.errors import OarlockError
from oarlock.common.jsonable import dig, merge, merge_diff
from oarlock.common.kube.errors import ApiError, Conflict, NotFound, Unreachable
from oarlock.common.resources import Json
from oarlock.workers.progress import codec
from oarlock.workers.progress.agenda import Agenda
from oarlock.workers.progress.inputs import Inputs
from oarlock.workers.progress.outcome import Outcome, describe
from oarlock.workers.progress.record import Record, State
from oarlock.workers.subject import Subject

RESTORE_MEMORY = 600.0
"""Seconds after which an earlier erasure no longer slows the next restore."""

_MOST_CONFLICTS = 10
_ANNOTATIONS_LIMIT = 256 * 1024
_REJECTIONS = (400, 413, 415, 422)
_REJECTING_WORDS = ("denied the request", "denied request", "too large", "larger than max")  # with any status
_NO_OUTCOME = Outcome("")


class PatchRejected(OarlockError):
    """The handler's own patch is at fault, so sending it again would not help."""


def save(subject: Subject, outcome: Outcome = _NO_OUTCOME) -> Agenda:
    """Bring the object up to date, with no call if it is. Returns what is due after that."""
    return _Write(subject, outcome).perform()


def next_restore(subject: Subject) -> float:
    """When annotations that keep being erased may be put back again."""
    notes = subject.notes
    return notes.restored + (min(2.0 ** min(notes.restores - 2, 20), 300) if notes.restores > 1 else 0)


class _Write:
    def __init__(self, subject: Subject, outcome: Outcome) -> None:
        self.subject = subject
        self.outcome = outcome
        self.names = subject.kind.names
        self.status_apart = "status" in subject.kind.resource.subresources
        self.status_sent = False
        self.confirmed = False  # the body is from the API server, and from after the handler
        self.in_doubt: tuple[Record, str] | None = None  # sent, with no answer

    def perform(self) -> Agenda:
        if self.subject.kind.observed:
            return self._keep_in_notes()
        conflicts = 0
        while True:
            try:
                if agenda := self._step():
                    return agenda
            except (Conflict, Unreachable, NotFound) as error:
                conflicts += 1 if isinstance(error, Conflict) else _MOST_CONFLICTS // 2
                if conflicts > _MOST_CONFLICTS:
                    raise
                self._rebase()
                if isinstance(error, NotFound):
                    self.status_apart = False  # the object is there, so its CRD has lost the subresource

    def _step(self) -> Agenda | None:
        """Make the next call that is needed. Returns the agenda once there is no other."""
        subject, body = self.subject, self.subject.body
        wanted, outcome = self._wanted_by_handler()
        inputs = subject.inputs if wanted is body else subject.inputs_of(wanted)
        agenda = subject.assess(self._folded(outcome, inputs), inputs)
        if subject.kind.ready:
            wanted = self._with_ready_condition(wanted, agenda)

        patch = merge_diff(body, wanted) if wanted is not body else {}
        if self.status_apart and "status" in patch:
            status = {"status": patch.pop("status")}
            if not self.status_sent:
                subject.accept(self._send(status, status, "status"))
                self.status_sent = True
                return None

        own, record, text = self._bookkeeping(wanted["metadata"], agenda)
        if not patch and not own:
            if not self.confirmed and (outcome.patch or self.outcome.fns):
                self._rebase()  # the patch changes nothing, unless the handler has also written by itself
                return None
            if outcome.entry is not None:
                subject.record = agenda.record  # the outcome has undone what only Redis had added to the record
            return agenda
        if not patch and outcome.entry is None and not self._may_restore(agenda.record):
            return agenda

        self.in_doubt = (record, text) if record and text else None
        metadata = {**patch.get("metadata", {}), **own}
        if "annotations" in own:
            theirs = {} if wanted is body else self._annotation_changes(wanted)
            metadata["annotations"] = {**theirs, **own["annotations"]}
        reply = self._send({**patch, "metadata": metadata}, patch)
        if record and text:
            subject.wrote(record, text)
        subject.accept(reply)
        if outcome.joins and outcome.shown and outcome.patch and subject.record:
            # The server may have defaulted or pruned what the handler patched. The next write corrects the baseline.
            subject.record = outcome.fold(subject.record, subject.inputs)
        elif not patch and "finalizers" not in own and _is_echo(reply, body, own):
            subject.note_idle(agenda)
        return subject.assess()

    def _wanted_by_handler(self) -> tuple[Json, Outcome]:
        body = self.subject.body
        try:
            outcome = self.outcome.rebased(self.subject.inputs)
        except Exception as error:
            raise PatchRejected(f"one of its patch.fns failed: {describe(error)}") from error
        wanted = outcome.applied_to(body)
        metadata = wanted.get("metadata")
        if wanted is not body and not (
            isinstance(metadata, dict)
            and metadata.get("uid") == body["metadata"]["uid"]
            and isinstance(metadata.get("finalizers", []), list)
            and isinstance(annotations := metadata.get("annotations", {}), dict)
            and all(isinstance(value, str) for value in annotations.values())
        ):
            raise PatchRejected("its patch leaves the metadata invalid. Annotations must be strings, and the UID stays")
        return wanted, outcome

    def _folded(self, outcome: Outcome, inputs: Inputs) -> Record | None:
        subject = self.subject
        if outcome.entry is None:
            return subject.record
        record = outcome.fold(subject.record or Record(subject.metadata["uid"]), inputs)
        return record if subject.record or record.entries or record.settled else None

    def _bookkeeping(self, metadata: Json, agenda: Agenda) -> tuple[Json, Record | None, str | None]:
        """Our own changes to the metadata; and the record and its text, if that is among them."""
        subject, names = self.subject, self.names
        if not subject.kind.recorded or subject.unreadable:
            return self._flag_unreadable(metadata), None, None
        changes: Json = {}
        present: dict[str, str] = metadata.get("annotations") or {}
        record, text = agenda.record, None
        if record:
            annotations: dict[str, str | None] = {names.state: record.state, names.marker: "yes"}
            wiped = present.get(names.progress) != dig(subject.metadata, ("annotations", names.progress))
            if record != subject.stored or wiped:
                record = replace(record, serial=(subject.notes.record.serial if subject.notes.record else 0) + 1)
                text = annotations[names.progress] = codec.encode(record, self._budget(present))
            if annotations := {key: value for key, value in annotations.items() if present.get(key) != value}:
                changes["annotations"] = annotations

        finalizers: list[str] = metadata.get("finalizers") or []
        keep = agenda.finalizer or subject.has_daemons
        others = [name for name in finalizers if name not in subject.finalizers]
        if subject.deleting:  # nothing can be added now, not even in exchange
            wanted = finalizers if keep else others
        elif keep:
            wanted = finalizers if set(finalizers) - set(others) == {names.finalizer} else [*others, names.finalizer]
        else:
            wanted = others
        if wanted != finalizers:
            changes["finalizers"] = wanted
        return changes, record, text

    def _flag_unreadable(self, metadata: Json) -> Json:
        shown = dig(metadata, ("annotations", self.names.state))
        unreadable = self.subject.unreadable
        # A later release that can read the record keeps the state itself, and would put it back.
        if unreadable and not unreadable.future and shown != State.FAILED:
            return {"annotations": {self.names.state: State.FAILED}}
        return {}

    def _annotation_changes(self, wanted: Json) -> Json:
        path = ("metadata", "annotations")
        return merge_diff(dig(self.subject.body, path) or {}, dig(wanted, path) or {})

    def _budget(self, annotations: dict[str, str]) -> int:
        used = sum(len(key) + len(value.encode()) for key, value in annotations.items() if key != self.names.progress)
        return min(codec.VALUES_BUDGET, _ANNOTATIONS_LIMIT - used - 4096)

    def _may_restore(self, record: Record | None) -> bool:
        """A write that only repeats an earlier one is a fight with whatever undid that, and slows down."""
        subject, notes, now = self.subject, self.subject.notes, time.time()
        if subject.deleting or record is None or record != notes.record or not notes.record.serial:
            return True
        if now - notes.restored > RESTORE_MEMORY:
            notes.restores = 0
        if now < next_restore(subject):
            return False
        notes.restores, notes.restored = notes.restores + 1, now
        if record != subject.stored:
            subject.logger.warning(
                "Its progress is being erased: %s is missing, damaged or out of date, and is restored from Redis."
                " Have whatever rewrites this object leave that annotation alone.",
                self.names.progress,
            )
        return True

    def _with_ready_condition(self, wanted: Json, agenda: Agenda) -> Json:
        record = agenda.record
        state = record.state if record else None
        if record is None or state is None or (state is State.READY and agenda.unfinished):
            return wanted
        conditions, generation = dig(wanted, ("status", "conditions")), wanted["metadata"].get("generation")
        arguments = ("Ready", state is State.READY, state, agenda.reason or "")
        updated = with_condition(conditions, *arguments, generation, datetime.now(UTC))
        if updated != conditions and generation and not self.status_apart:
            # Without the subresource, this very write raises the generation.
            updated = with_condition(conditions, *arguments, generation + 1, datetime.now(UTC))
        return {**wanted, "status": {**(wanted.get("status") or {}), "conditions": updated}}

    def _send(self, patch: Json, handlers_part: Json, subresource: str | None = None) -> Json:
        subject = self.subject
        runtime, metadata = subject.runtime, subject.metadata
        runtime.lease.check()
        patch = {**patch, "metadata": {**patch.get("metadata", {}), "resourceVersion": subject.version}}
        try:
            reply = runtime.api.patch(
                subject.kind.resource, metadata.get("namespace"), metadata["name"], patch, subresource=subresource
            )
        except ApiError as error:
            rejected = error.status in _REJECTIONS or any(words in error.message for words in _REJECTING_WORDS)
            if rejected and handlers_part and (self.outcome.patch or self.outcome.fns):
                raise PatchRejected(f"the API server rejected its patch: {error}") from error
            raise
        self.confirmed = True
        for path in _pruned(handlers_part, reply):
            runtime.warn_once(
                subject.logger,
                (subject.kind.id, path),
                f"The API server dropped {path}: the schema of {subject.kind.id} prunes it. Declare that field, or"
                " set x-kubernetes-preserve-unknown-fields on its parent.",
            )
        return reply

    def _rebase(self) -> None:
        subject = self.subject
        subject.refresh()
        self.confirmed = True
        if self.in_doubt and dig(subject.metadata, ("annotations", self.names.progress)) == self.in_doubt[1]:
            subject.wrote(*self.in_doubt)  # it did arrive
            subject.accept(subject.body)
            self.outcome = _NO_OUTCOME
        self.in_doubt = None

    def _keep_in_notes(self) -> Agenda:
        subject, outcome = self.subject, self.outcome
        if outcome.patch or outcome.fns:
            message = f"{outcome.handler!r} only observes {subject.kind.id}, so its patch and result are not written."
            subject.runtime.warn_once(subject.logger, (subject.kind.id, outcome.handler), message)
        agenda = subject.assess(self._folded(replace(outcome, patch={}), subject.inputs))
        if agenda.record and agenda.record != subject.stored:
            subject.wrote(replace(agenda.record, serial=agenda.record.serial + 1))
        return agenda


def _is_echo(reply: Json, body: Json, metadata: Json) -> bool:
    """Whether the API server has applied these changes to the metadata, and nothing else."""
    return reply == merge(body, {"metadata": {**metadata, "resourceVersion": reply["metadata"]["resourceVersion"]}})


def _pruned(sent: Json, stored: Json, path: str = "") -> Iterator[str]:
    """The paths that were sent and not kept. Built-in kinds leave out empty values, and fold in `stringData`."""
    for key, value in sent.items():
        if isinstance(value, dict) and isinstance(stored.get(key), dict):
            yield from _pruned(value, stored[key], f"{path}{key}.")
        elif key not in stored and key != "stringData":
            if isinstance(value, dict):
                yield from _pruned(value, {}, f"{path}{key}.")
            elif value:
                yield f"{path}{key}"
