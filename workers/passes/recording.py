"""Gets a handler's outcome written, in this pass or a later one, so that the handler need not run again."""

from dataclasses import replace

from oarlock.common.kube.errors import ApiError
from oarlock.workers.passes.attempt import Attempt
from oarlock.workers.passes.writer import PatchRejected, save
from oarlock.workers.progress.agenda import Agenda
from oarlock.workers.progress.outcome import Outcome
from oarlock.workers.progress.record import Cause
from oarlock.workers.subject import Subject


def record(subject: Subject, outcome: Outcome, attempt: Attempt | None = None) -> Agenda | None:
    """Returns what is due after the write, if there was one. If it raises, the outcome is left pending."""
    notes = subject.notes
    notes.pending = outcome
    try:
        agenda: Agenda | None = save(subject, outcome)
    except PatchRejected as rejection:
        # If the failure cannot be written either, the patch was not at fault, and stays pending.
        failure = _blame(subject, outcome, attempt, rejection)
        agenda = save(subject, failure) if failure else None
    notes.pending = None
    return agenda


def record_pending(subject: Subject) -> None:
    """Write what an earlier pass could not."""
    notes, pending = subject.notes, subject.notes.pending
    if pending is None or notes.is_overtaken(subject.stored):
        notes.pending = None
        return
    try:
        record(subject, pending)
    except ApiError as error:
        cleaned_up = pending.entry is not None and Cause.DELETE in (pending.entry.done, pending.entry.owed)
        if error.transient or cleaned_up or not subject.deleting:
            raise
        notes.pending = None  # it is of no use now, and must not hold up the deletion


def keep_pending(subject: Subject) -> None:
    """Make a pending outcome fit for Redis. One that cannot go there is dropped, and its handler runs again."""
    notes, pending = subject.notes, subject.notes.pending
    if pending is None:
        notes.pending_on = 0
        return
    notes.pending_on = notes.record.serial if notes.record else 0
    try:
        secret = subject.kind.resource.secret and (pending.patch or pending.fns)
        notes.pending = None if secret else pending.rebased(subject.inputs)
    except Exception:  # from the handler's own `patch.fns`
        notes.pending = None


def _blame(subject: Subject, outcome: Outcome, attempt: Attempt | None, rejection: PatchRejected) -> Outcome | None:
    """The outcome for a handler whose patch cannot be written."""
    if attempt is None and outcome.entry is not None:  # the outcome has waited since an earlier pass
        tasks = [task for task in subject.assess().tasks if task.handler.id == outcome.handler]
        attempt = Attempt(subject, tasks[0]) if tasks else None
    if attempt is None or not (outcome.patch or outcome.fns):
        subject.logger.error("Handler %r failed: %s.", outcome.handler, rejection)
        return None
    if outcome.entry and outcome.entry.failed:
        subject.logger.error("Handler %r has also failed to patch: %s.", outcome.handler, rejection)
        return replace(outcome, patch={}, fns=())
    return attempt.fail(rejection, keep_patch=False)
