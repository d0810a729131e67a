"""Gets a pass's outcomes onto its object. A write that fails stays pending, and the next pass begins with it."""

from collections.abc import Callable
from dataclasses import replace

from oarlock.common.kube.errors import ApiError
from oarlock.workers.passes.attempt import Attempt
from oarlock.workers.passes.patches import NO_OUTCOME, PatchRejected, Request, Write, folded
from oarlock.workers.progress.agenda import Agenda, Wait
from oarlock.workers.progress.outcome import Outcome
from oarlock.workers.progress.record import Cause
from oarlock.workers.subject import ObjectGone, Subject


class Writer:
    """Gets each outcome of a pass written, now or in a later pass, so that its handler need not run again."""

    def __init__(self, subject: Subject, has_daemons: Callable[[], bool]) -> None:
        self._subject = subject
        self._notes = subject.notes.writes
        self._has_daemons = has_daemons

    def save(self, outcome: Outcome = NO_OUTCOME) -> Agenda:
        """Bring the object up to date, with no call if it is. Returns what is due after that."""
        subject = self._subject
        if subject.kind.observed:
            return self._keep_in_notes(outcome)
        write = Write(subject, outcome, self._has_daemons)
        while write.agenda is None:
            if request := write.next_request():
                self._send(write, request)
            elif write.agenda is None:
                write.rebase(subject.fetch())
        return write.agenda

    def commit(self, outcome: Outcome, attempt: Attempt | None = None) -> Agenda | None:
        """`save` a handler's outcome. A rejected patch becomes its failure; any other error leaves it pending."""
        self._notes.pending = outcome
        try:
            agenda: Agenda | None = self.save(outcome)
        except PatchRejected as rejection:
            # If the failure cannot be written either, the patch was not at fault, and stays pending.
            failure = self._blame(outcome, attempt, rejection)
            agenda = self.save(failure) if failure else None
        self.drop_pending()
        return agenda

    def commit_pending(self) -> None:
        """Write what an earlier pass could not."""
        pending = self._notes.pending
        try:
            if pending and not self._notes.is_overtaken(self._subject.stored):
                self.commit(pending)
        except ApiError as error:
            cleaned_up = pending and pending.entry and Cause.DELETE in (pending.entry.done, pending.entry.owed)
            # In a deletion, only a delete handler's outcome is still of use, and may hold the deletion up.
            if error.transient or cleaned_up or not self._subject.deleting:
                raise
        self.drop_pending()

    def give_up(self, error: Exception, reason: str, delay: float) -> None:
        """The pass is cut short. If a write is refused, try to say so on the object: only `status` may be forbidden."""
        subject, pending = self._subject, self._notes.pending
        if pending is None:
            return
        subject.note_write_may_have_arrived()
        if isinstance(error, ApiError) and not error.transient:
            subject.waits[pending.handler] = Wait(reason, delay, failing=True)
            try:
                self.save()
            except (ApiError, ObjectGone):
                subject.logger.debug("The state cannot be written either.")

    def keep_pending(self) -> None:
        """Make a pending outcome fit for Redis. One that cannot go there is dropped, and its handler runs again."""
        subject, notes, pending = self._subject, self._notes, self._notes.pending
        notes.pending_on = subject.notes.record.serial if pending and subject.notes.record else 0
        if pending:
            secret = subject.kind.resource.secret and (pending.patch or pending.fns)
            try:
                notes.pending = None if secret else pending.rebased(subject.inputs)
            except Exception:  # from the handler's own `patch.fns`
                notes.pending = None

    def drop_pending(self) -> None:
        self._notes.pending = None

    def _send(self, write: Write, request: Request) -> None:
        subject = self._subject
        subject.runtime.lease.check()
        namespace, name = subject.metadata.get("namespace"), subject.metadata["name"]
        try:
            reply = subject.program.api.patch(
                subject.kind.resource, namespace, name, request.patch, subresource=request.subresource
            )
        except ApiError as error:
            write.refused(request, error)
        else:
            write.accepted(request, reply)

    def _blame(self, outcome: Outcome, attempt: Attempt | None, rejection: PatchRejected) -> Outcome | None:
        """The outcome for a handler whose patch cannot be written."""
        subject = self._subject
        if attempt is None and outcome.entry is not None:  # the outcome has waited since an earlier pass
            tasks = [task for task in subject.assess().tasks if task.handler.id == outcome.handler]
            attempt = Attempt(subject, tasks[0]) if tasks else None
        if attempt is None or not (outcome.patch or outcome.fns):
            subject.logger.error("Handler %r failed: %s.", outcome.handler, rejection)
            return None
        if outcome.entry and outcome.entry.failed:
            subject.logger.error("Handler %r has also failed to patch: %s.", outcome.handler, rejection)
            return replace(outcome, patch={}, fns=())
        return attempt.fail(rejection)

    def _keep_in_notes(self, outcome: Outcome) -> Agenda:
        subject = self._subject
        if outcome.patch or outcome.fns:
            message = f"{outcome.handler!r} only observes {subject.kind.id}, so its patch and result are not written."
            subject.program.warn_once(subject.logger, (subject.kind.id, outcome.handler), message)
        agenda = subject.reschedule(folded(subject, replace(outcome, patch={}), subject.inputs))
        if agenda.record and agenda.record != subject.stored:
            subject.wrote(replace(agenda.record, serial=agenda.record.serial + 1))
        return agenda
