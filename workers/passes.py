"""One pass over one object: from its claim, through the handlers that are due, to its release."""

import math
import threading
import time
from collections.abc import Sequence
from dataclasses import replace

import redis

from oarlock._errors import TemporaryError
from oarlock._handlers import Handler
from oarlock.common.kube.errors import ApiError
from oarlock.common.queue.bodies import slim
from oarlock.common.queue.claims import Release
from oarlock.common.queue.store import LeaseLost
from oarlock.workers import brakes, gate, poking, sightings
from oarlock.workers.attempt import Attempt
from oarlock.workers.progress.agenda import Agenda, Task, Wait
from oarlock.workers.progress.outcome import Outcome, describe, shorten
from oarlock.workers.progress.record import Cause, State
from oarlock.workers.subject import ObjectGone, Subject
from oarlock.workers.writer import PatchRejected, next_restore, reason_of, retry_delay, save


class Overran(BaseException):
    """A handler has passed its `time_limit`. Its lock must be kept until its process is dead."""


def _too_long(handler: Handler) -> TemporaryError:
    return TemporaryError(f"it ran longer than its time_limit of {handler.time_limit:g} s", delay=None)


class Pass:
    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.runtime = subject.runtime
        self.started = time.monotonic()
        self.thread = threading.get_ident()
        self.attempt: Attempt | None = None  # while a handler runs
        self.overran = False
        self._turn = threading.Lock()  # this thread's, except while a handler runs: then the watchdog may write
        self._ran: list[str] = []
        self._ticked = False
        self._hold: Wait | None = None

    def run(self) -> Release:
        """Raises only `LeaseLost` and `Overran`."""
        subject = self.subject
        with self._turn:
            try:
                release = self._handle()
                subject.notes.stumbles = 0
            except ObjectGone:
                release = self._see_out()
            except LeaseLost:
                raise
            except Exception as error:
                release = self._stumbled(error)
        poking.pass_on(subject, release)
        return self._completed(release)

    def _handle(self) -> Release:
        subject, notes = self.subject, self.subject.notes
        if "dead" in subject.claim.marks:
            raise ObjectGone
        if self._needs_live_body():
            subject.refresh()
        if notes.is_overtaken(subject.stored):
            notes.pending = None
        if notes.pending:
            self._record(notes.pending)

        before, busy = subject.body, brakes.is_busy(subject)
        self._hold = brakes.hold(subject)
        if not self._hold and self.runtime.venue is None:
            self._show_event(busy)
        if subject.unreadable:
            return self._unreadable()

        agenda = self._prepare()
        for id in [task.handler.id for task in agenda.due(time.time())]:
            # An earlier handler's write may have brought in a change, so each one is looked up afresh.
            task = next((task for task in agenda.due(time.time()) if task.handler.id == id), None)
            if task and not subject.unreadable:
                agenda = self._run(task) or agenda

        if self._ran:
            again = self._has_more(agenda) or (busy and any(mark.startswith("poke:") for mark in subject.claim.marks))
            self._hold = brakes.note_pass(subject, self._ran, before, woke_itself=again and not self._ticked)
        if self._hold:
            subject.waits.update({task.handler.id: self._hold for task in agenda.tasks if task.at < math.inf})
        return self._release(self._settle(agenda))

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
        if not sightings.is_unseen(subject):
            return
        for outcome in sightings.show(subject, sightings.event_type(subject)):
            self._ran.append(outcome.handler)
            if outcome.patch or outcome.fns:
                self._record(outcome)
        if self._ran and busy and subject.notes.unsure and subject.notes.sighted:
            subject.notes.rapid += 1
            if subject.notes.rapid > 10:
                subject.refresh()  # to see whether the handlers' own writes are what keeps it busy
        elif not busy:
            subject.notes.rapid = 0

    def _prepare(self) -> Agenda:
        """See to all that must come before a handler's first side effect."""
        subject, daemons = self.subject, self.runtime.daemons
        agenda = subject.assess()
        starts_daemons = self.runtime.venue is None and daemons.would_start(subject, agenda.daemons)
        if (subject.notes.unsure or subject.notes.stale) and (starts_daemons or agenda.due(time.time())):
            subject.refresh()
            agenda = subject.assess()
        if agenda.finalizer and not subject.finalized:
            agenda = save(subject)
        if agenda.record and not subject.record:
            subject.draft(agenda.record)
        if self.runtime.venue is None:
            for outcome in daemons.sync(subject, self._daemons(agenda)):
                agenda = self._record(outcome) or agenda
        return agenda

    def _daemons(self, agenda: Agenda) -> Sequence[Handler]:
        return [] if self._hold and self._hold.failing else agenda.daemons

    def _daemons_need_a_pass(self, agenda: Agenda) -> bool:
        if self.runtime.venue:  # they are in a worker, which gets no event for what this job has written
            return bool(self._ran and (agenda.daemons or self.subject.has_daemons))
        return self.runtime.daemons.is_behind(self.subject, self._daemons(agenda))

    def _run(self, task: Task) -> Agenda | None:
        """Run a handler and record it, unless it must wait. Returns what is due after that."""
        subject, handler, runtime = self.subject, task.handler, self.runtime
        if self._hold or (runtime.venue and gate.queue_of(subject, handler) != runtime.venue):
            return None
        if subject.notes.unsure:
            subject.refresh()
            fresh = [t for t in subject.assess().due(time.time()) if t.handler.id == handler.id]
            if not fresh:
                return subject.assess()
            task = fresh[0]
        if handler.time_limit and f"overran:{handler.id}" in subject.claim.marks:
            task = replace(task, error=_too_long(handler))  # its process was killed before it could record that
        try:
            wait = subject.waits[handler.id] = gate.enter(subject, task)
        except gate.CallbackFailed as failure:
            assert isinstance(failure.__cause__, Exception)
            wait, task = None, replace(task, error=failure.__cause__)
        if wait:
            if wait.reason != task.entry.waiting and not wait.brief:
                subject.logger.info("Handler %r waits: %s.", handler.id, wait.reason)
            return None

        if task.cause in (Cause.UPDATE, Cause.RECONCILE) and subject.record:
            runtime.claims.starting(subject.claim, f"{subject.record.serial}:{handler.id}")
        if not runtime.lease.valid():
            raise LeaseLost("the lease has run out")
        attempt = Attempt(subject, task)
        outcome = self._out_of_turn(attempt)
        attempt.note_finished()
        self._ran.append(handler.id)
        self._ticked |= task.routine
        agenda = self._record(outcome, attempt)
        gate.leave(subject)
        return agenda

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

    def _record(self, outcome: Outcome, attempt: Attempt | None = None) -> Agenda | None:
        """Write an outcome. If that is refused, it is kept for the next pass, so that the handler need not repeat."""
        subject, notes = self.subject, self.subject.notes
        notes.pending = outcome
        try:
            agenda = save(subject, outcome)
        except PatchRejected as rejection:
            notes.pending = None
            if failure := self._blame(outcome, attempt, rejection):
                return self._record(failure)
            return None
        notes.pending = None
        return agenda

    def _blame(self, outcome: Outcome, attempt: Attempt | None, rejection: PatchRejected) -> Outcome | None:
        """The outcome for a handler whose patch cannot be written."""
        subject = self.subject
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

    def _settle(self, agenda: Agenda) -> Agenda:
        """Write what no handler's write has carried: waits, tidying, a state, the finalizer."""
        return save(self.subject) if self.subject.kind.recorded else agenda

    def _has_more(self, agenda: Agenda) -> bool:
        due = [task for task in agenda.due(time.time()) if not self.subject.waits.get(task.handler.id)]
        return any(not task.routine for task in due) or sightings.is_unseen(self.subject)

    def _release(self, agenda: Agenda) -> Release:
        """Turn what is still due into the time of the next pass."""
        subject, now = self.subject, time.time()
        delays = []
        for task in agenda.tasks:
            wait = subject.waits.get(task.handler.id)
            elsewhere = self.runtime.venue and not self._ran  # at once would only bring another ticket
            delays.append(max(task.at - now, wait.recheck if wait else 1.0 if elsewhere else 0.0))
        if sightings.is_unseen(subject):
            delays.append(self._hold.recheck if self._hold else 0.0)
        if self._daemons_need_a_pass(agenda):
            delays.append(0.0)
        if agenda.record and (agenda.record != subject.stored or subject.notes.restored > now - 600):
            restore = next_restore(subject) - now
            delays += [max(restore, 0.0)] if restore > 0 or agenda.record != subject.stored else []

        state = agenda.record.state if agenda.record else None
        if self._hold and state in (None, State.READY):
            state = State.RETRYING if self._hold.failing else State.WAITING
        after = min(delays, default=math.inf)
        # A pass that only issues a ticket says nothing about whether the object still kills its jobs.
        ticketed = not self.runtime.venue and any(gate.queue_of(subject, task.handler) for task in agenda.due(now))
        return Release(
            subject.claim,
            subject.version,
            after=after if after < math.inf else None,
            state=state,
            reason=self._hold.reason if self._hold else reason_of(agenda),
            topics=[wait.topic for wait in subject.waits.values() if wait and wait.topic],
            forget="unlisted" in subject.claim.marks,
            suspect=ticketed or bool(self._hold and self._hold.failing),
            unfinished=agenda.unfinished,
        )

    def _unreadable(self) -> Release:
        subject, problem = self.subject, self.subject.unreadable
        assert problem is not None
        cure = (
            "Upgrade Oarlock"
            if problem.future
            else "Run `oarlock retry` on it to go on as if created, or remove the annotation to have it created again"
        )
        reason = f"the annotation {subject.kind.names.progress} cannot be read, as {problem}"
        subject.logger.error("No handler runs: %s. %s.", reason, cure)
        save(subject)
        unlisted = "unlisted" in subject.claim.marks
        return Release(subject.claim, subject.version, state=State.FAILED, reason=reason, forget=unlisted)

    def _see_out(self) -> Release:
        """The object is gone. Its last body comes with the watcher's word of that, so the event waits until then."""
        subject, notes = self.subject, self.subject.notes
        notes.pending = None
        final = "unlisted" in subject.claim.marks and self.runtime.venue is None
        if self.runtime.venue is None:
            self.runtime.daemons.see_out(subject)
        if final and notes.sighted != ["", "DELETED"]:
            for type in ["DELETED"] if notes.sighted else [sightings.event_type(subject), "DELETED"]:
                for _ in sightings.show(subject, type):
                    pass  # there is nothing left to write to
            notes.sighted = ["", "DELETED"]
        subject.fetched = False
        after = 0.0 if self.runtime.venue else None
        return Release(subject.claim, subject.version, after=after, gone=True, forget=final)

    def _stumbled(self, error: Exception) -> Release:
        """The API server or Redis has cut the pass short."""
        subject, notes = self.subject, self.subject.notes
        notes.stumbles += 1
        notes.stale |= notes.pending is not None  # a write that got no answer may have arrived
        delay = retry_delay(error, notes.stumbles)
        what = f"what {notes.pending.handler!r} did cannot be recorded" if notes.pending else "its pass was cut short"
        reason = shorten(f"{what}: {describe(error)}")
        expected = isinstance(error, ApiError | redis.RedisError)
        subject.logger.warning("Trying again in %.1f s, as %s", delay, reason, exc_info=None if expected else error)

        if notes.pending and isinstance(error, ApiError) and not error.transient:
            subject.waits[notes.pending.handler] = Wait(reason, delay, failing=True)
            try:
                save(subject)  # only the status may be forbidden
            except (ApiError, ObjectGone):
                subject.logger.debug("The state cannot be written either.")
        return Release(
            subject.claim, subject.version, after=delay, state=State.RETRYING, reason=reason, unfinished=True
        )

    def _completed(self, release: Release) -> Release:
        subject, claim, runtime = self.subject, self.subject.claim, self.runtime
        subject.notes.pending = self._storable(subject.notes.pending)
        subject.notes.pending_on = subject.notes.record.serial if subject.notes.pending and subject.notes.record else 0
        release.notes = subject.notes.encode()
        release.body = slim(subject.kind.resource, subject.body) if subject.fetched else b""
        runtime.daemons.show(subject)
        release.pin = subject.has_daemons
        release.forget &= not release.pin
        if release.forget:
            runtime.tickets.withdraw(claim.key)
        if release.forget or ("moving" in claim.marks and not release.pin):
            runtime.memos.drop(claim.lane, claim.key)
        else:
            runtime.memos.put(claim.lane, claim.key, subject.memo, in_use=release.pin)
        self._measure(release)
        return release

    def _storable(self, pending: Outcome | None) -> Outcome | None:
        """A patch for a Secret may not go to Redis. Its handler runs again instead."""
        if pending is None or (self.subject.kind.resource.secret and (pending.patch or pending.fns)):
            return None
        try:
            return pending.fixed_on(self.subject.body)
        except Exception:
            return None

    def _measure(self, release: Release) -> None:
        metrics, claim, kind = self.runtime.metrics, self.subject.claim, self.subject.kind.id
        seconds = time.monotonic() - self.started
        if self.subject.notes.stumbles:
            result = "error"
        elif release.state in (State.WAITING, State.RETRYING, State.FAILED):
            result = release.state.lower()
        else:
            result = "success" if self._ran else "idle"
        metrics.passes.labels(kind, result).inc()
        metrics.pass_seconds.labels(kind).observe(seconds)
        metrics.queue_seconds.labels(kind).observe(claim.waited)
        if result == "success" and claim.changed is not None and not release.unfinished:
            metrics.change_seconds.labels(kind).observe(claim.changed + seconds)

    # The watchdog calls these two, from its own threads.

    def show_processing(self, attempt: Attempt) -> None:
        """Write that the handler has started, so that it stays due whatever happens to this process and to Redis."""
        subject, task = self.subject, attempt.task
        with self._turn:
            subject.slow = True
            if self.attempt is attempt and not task.entry.error:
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
