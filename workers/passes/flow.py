"""One pass over one object: from its claim, through the handlers that are due, to its release."""

import math
import threading
import time
from collections.abc import Callable
from dataclasses import replace

import redis

from oarlock._declaring.handlers import Handler
from oarlock._errors import TemporaryError
from oarlock.common.kube.errors import ApiError
from oarlock.common.queue.claims import Release
from oarlock.common.queue.store import LeaseLost
from oarlock.workers.passes import brakes, gate
from oarlock.workers.passes import dependents as poking
from oarlock.workers.passes import on_event as sightings
from oarlock.workers.passes import release as endings
from oarlock.workers.passes.attempt import Attempt
from oarlock.workers.passes.recording import record, record_pending
from oarlock.workers.passes.writer import save
from oarlock.workers.progress.agenda import Agenda, Task
from oarlock.workers.progress.outcome import Outcome, describe
from oarlock.workers.progress.record import Cause
from oarlock.workers.subject import ObjectGone, Subject

_WORTH_A_CALL = 0.1  # seconds in a handler, from which an extra call to Redis to start the next one pays


class Overran(BaseException):
    """A handler has passed its `time_limit`. Its lock must be kept until its process is dead."""


class Pass:
    def __init__(self, subject: Subject, only_writing: Callable[[], None] | None = None) -> None:
        self.subject = subject
        self.runtime = subject.runtime
        self.started = time.monotonic()
        self.thread = threading.get_ident()
        self.attempt: Attempt | None = None  # while a handler runs
        self.overran = False
        self._turn = threading.Lock()  # this thread's, except while a handler runs: then the watchdog may write
        self._only_writing = only_writing  # told when the last handler has returned, if that took a while
        self._ticked = False

    def run(self) -> Release:
        """Raises only `LeaseLost` and `Overran`."""
        subject = self.subject
        with self._turn:
            try:
                release = self._handle()
                subject.notes.stumbles = 0
            except ObjectGone:
                release = endings.gone(subject)
            except LeaseLost:
                raise
            except Exception as error:
                release = endings.cut_short(subject, error)
        poking.pass_on(subject, release)
        endings.complete(subject, release)
        endings.measure(subject, release, time.monotonic() - self.started)
        return release

    def _handle(self) -> Release:
        subject = self.subject
        if "dead" in subject.claim.marks:
            raise ObjectGone
        if self._needs_live_body():
            subject.refresh()
        record_pending(subject)
        if not subject.served:
            return endings.unserved(subject)

        before, busy = subject.body, brakes.is_busy(subject)
        subject.hold = brakes.hold(subject)
        if sightings.is_unseen(subject) and not subject.hold and not self.runtime.job_queue:
            self._show_event(busy)
        if subject.unreadable:
            return endings.unreadable(subject)

        agenda = self._prepare()
        due = agenda.due(time.time())
        for task in due:
            agenda = self._run(task.handler.id, agenda, last=task is due[-1]) or agenda

        if subject.ran:
            again = self._has_more(agenda) or (busy and any(mark.startswith("poke:") for mark in subject.claim.marks))
            subject.hold = brakes.note_pass(subject, before, woke_itself=again and not self._ticked)
        if subject.hold:
            subject.waits.update({task.handler.id: subject.hold for task in agenda.tasks if task.at < math.inf})
        if subject.kind.recorded:
            agenda = save(subject)  # what no handler's write has carried: waits, tidying, a state, the finalizer
        return endings.finished(subject, agenda)

    def _needs_live_body(self) -> bool:
        subject = self.subject
        resource = subject.kind.resource
        return (
            resource.secret
            or subject.notes.pending is not None
            or "unlisted" in subject.claim.marks
            or subject.body["apiVersion"] != resource.api_version
            or (subject.notes.stale and sightings.is_unseen(subject))
        )

    def _show_event(self, busy: bool) -> None:
        subject = self.subject
        for outcome in sightings.show(subject, sightings.event_type(subject)):
            subject.ran.append(outcome.handler)
            if outcome.patch or outcome.fns:
                record(subject, outcome)
        if brakes.suspects_own_writes(subject, busy):
            subject.refresh()

    def _prepare(self) -> Agenda:
        """See to all that must come before a handler's first side effect."""
        subject, daemons, in_job = self.subject, self.runtime.daemons, bool(self.runtime.job_queue)
        agenda = subject.assess()
        starts_daemons = not in_job and daemons.would_start(subject, agenda.daemons)
        due = agenda.due(time.time())
        # A process that resumes may be ahead of its watcher, and Redis still as it was before both stopped.
        resumes = subject.claim.notes and not subject.fetched and any(task.cause is Cause.RESUME for task in due)
        if resumes or ((subject.notes.unsure or subject.notes.stale) and (starts_daemons or due)):
            subject.refresh()
            agenda = subject.assess()
        if agenda.finalizer and not subject.finalized:
            subject.notes.finalized = time.time()
            agenda = save(subject)
        if agenda.record and not subject.record:
            subject.draft(agenda.record)
        for outcome in () if in_job else daemons.sync(subject, subject.wanted_daemons(agenda)):
            agenda = record(subject, outcome) or agenda
        return agenda

    def _run(self, id: str, agenda: Agenda, *, last: bool) -> Agenda | None:
        """Run a handler and record it, if it is still due and need not wait. Returns what is due after that."""
        subject, runtime = self.subject, self.runtime
        if subject.notes.unsure and not subject.hold:
            subject.refresh()
            agenda = subject.assess()
        task = next((task for task in agenda.due(time.time()) if task.handler.id == id), None)
        task = task and self._admit(task)
        if task is None:
            return agenda

        if task.cause in (Cause.UPDATE, Cause.RECONCILE) and subject.record:
            runtime.claims.starting(subject.claim, f"{subject.record.serial}:{id}")
        runtime.lease.check()
        attempt = Attempt(subject, task)
        outcome = self._out_of_turn(attempt)
        if last and self._only_writing and time.time() - attempt.started > _WORTH_A_CALL:
            self._only_writing()
        attempt.note_finished()
        subject.ran.append(id)
        self._ticked |= task.routine
        after = record(subject, outcome, attempt)
        gate.leave(subject)
        return after

    def _admit(self, task: Task) -> Task | None:
        """None if it may not start here and now."""
        subject, handler, job_queue = self.subject, task.handler, self.runtime.job_queue
        if subject.hold or subject.unreadable or (job_queue and gate.queue_of(subject, handler) != job_queue):
            return None
        if handler.time_limit and f"overran:{handler.id}" in subject.claim.marks:
            task = replace(task, error=_too_long(handler))  # its process was killed before it could record that
        try:
            wait = subject.waits[handler.id] = gate.enter(subject, task)
        except gate.CallbackFailed as failure:
            assert isinstance(failure.__cause__, Exception)
            subject.waits[handler.id] = None
            return replace(task, error=failure.__cause__)
        if wait and wait.reason != task.entry.waiting and not wait.brief:
            subject.logger.info("Handler %r waits: %s.", handler.id, wait.reason)
        return None if wait else task

    def _out_of_turn(self, attempt: Attempt) -> Outcome:
        claim, deadlines = self.subject.claim, self.runtime.lease.deadlines
        deadlines.set(claim.key, claim.token, attempt.handler.id, attempt.handler.time_limit)
        self.attempt = attempt
        self._turn.release()
        try:
            outcome = attempt.run()
        finally:
            deadlines.clear(claim.key)
            self._turn.acquire()
            self.attempt = None
        if self.overran:
            raise Overran
        return outcome

    def _has_more(self, agenda: Agenda) -> bool:
        due = [task for task in agenda.due(time.time()) if not self.subject.waits.get(task.handler.id)]
        return any(not task.routine for task in due) or sightings.is_unseen(self.subject)

    # The watchdog calls these two, from its own threads.

    def show_processing(self, attempt: Attempt) -> None:
        """Write that the handler has started, so that it stays due whatever happens to this process and to Redis."""
        subject, task = self.subject, attempt.task
        with self._turn:
            subject.slow = True
            if self.attempt is attempt and not (task.entry.error or self.overran):
                shown = subject.inputs.snapshot(task.handler.field).digest
                entry = replace(task.entry.calm(), owed=task.cause, tried=shown)
                try:
                    save(subject, Outcome(task.handler.id, entry))
                finally:
                    subject.notes.unsure = True

    def overrun(self, attempt: Attempt) -> bool:
        """Count a handler that has passed its `time_limit` as failed. False if it has finished after all."""
        with self._turn:
            if self.attempt is not attempt:
                return False
            self.overran = True
            self.runtime.lease.deadlines.clear(self.subject.claim.key)
            try:
                save(self.subject, attempt.fail(_too_long(attempt.handler), keep_patch=False))
                self.runtime.claims.excuse(self.subject.claim)
            except (ApiError, redis.RedisError, ObjectGone, LeaseLost) as problem:
                self.subject.logger.warning("That failure cannot be recorded: %s", describe(problem))
            return True


def _too_long(handler: Handler) -> TemporaryError:
    return TemporaryError(f"it ran longer than its time_limit of {handler.time_limit:g} s", delay=None)
