"""Turns each way in which a pass can end into a release: the object's state, and when its next pass is due."""

import math
import time
from collections.abc import Iterator

import redis

from oarlock.common.kube.errors import ApiError
from oarlock.common.queue.bodies import slim
from oarlock.common.queue.claims import Release
from oarlock.workers.passes import gate, recording, slipped
from oarlock.workers.passes import on_event as sightings
from oarlock.workers.passes.writer import RESTORE_MEMORY, next_restore, save
from oarlock.workers.progress.agenda import Agenda, Wait
from oarlock.workers.progress.outcome import backoff, describe, shorten
from oarlock.workers.progress.record import State
from oarlock.workers.subject import ObjectGone, Subject

_LONGEST_RETRY = 10.0  # so that work resumes soon after an outage


def finished(subject: Subject, agenda: Agenda) -> Release:
    """All that could run has run."""
    hold, now = subject.hold, time.time()
    state = agenda.record.state if agenda.record else None
    if hold and state in (None, State.READY):
        state = State.RETRYING if hold.failing else State.WAITING
    after = min(_delays(subject, agenda, now), default=math.inf)
    # A pass that only issues a ticket says nothing about whether the object still kills its jobs.
    ticketed = not subject.runtime.job_queue and any(gate.queue_of(subject, task.handler) for task in agenda.due(now))
    return Release(
        subject.claim,
        subject.version,
        after=after if after < math.inf else None,
        state=state,
        reason=hold.reason if hold else agenda.reason,
        topics=[wait.topic for wait in subject.waits.values() if wait and wait.topic],
        forget="unlisted" in subject.claim.marks,
        suspect=ticketed or bool(hold and hold.failing),
        unfinished=agenda.unfinished,
    )


def unreadable(subject: Subject) -> Release:
    """Nothing can be known to be due, so it waits for a person."""
    problem = subject.unreadable
    assert problem is not None
    cure = "Run `oarlock retry` on it to go on as if created, or remove the annotation to have it created again"
    reason = f"the annotation {subject.kind.names.progress} cannot be read, as {problem}"
    subject.logger.error("No handler runs: %s. %s.", reason, "Upgrade Oarlock" if problem.future else cure)
    save(subject)
    unlisted = "unlisted" in subject.claim.marks
    return Release(subject.claim, subject.version, state=State.FAILED, reason=reason, forget=unlisted)


def unserved(subject: Subject) -> Release:
    """It is not this operator's. If it was, then to daemons and `on.event` it has gone."""
    if not subject.runtime.job_queue:
        for outcome in subject.runtime.daemons.sync(subject, ()):
            recording.record(subject, outcome)
        if subject.notes.sighted:
            sightings.show_deletion(subject)
    return Release(subject.claim, subject.version, forget="unlisted" in subject.claim.marks)


def gone(subject: Subject) -> Release:
    """Its last body comes with the watcher's word of the deletion, so the event waits until then."""
    subject.notes.pending = None
    if not subject.runtime.job_queue:
        slipped.clean_up(subject)
    subject.fetched = False
    if subject.runtime.job_queue:
        return Release(subject.claim, subject.version, after=0.0, gone=True)  # the rest is a worker's to do
    subject.runtime.daemons.see_out(subject)
    final = "unlisted" in subject.claim.marks
    if final and (subject.notes.sighted or subject.served):
        sightings.show_deletion(subject)
    return Release(subject.claim, subject.version, gone=True, forget=final)


def cut_short(subject: Subject, error: Exception) -> Release:
    """The API server or Redis has failed it."""
    notes = subject.notes
    notes.stumbles += 1
    notes.stale |= notes.pending is not None  # a write that got no answer may have arrived
    asked = error.retry_after if isinstance(error, ApiError) else None
    delay = max(asked or 0, backoff(notes.stumbles, _LONGEST_RETRY))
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
    return Release(subject.claim, subject.version, after=delay, state=State.RETRYING, reason=reason, unfinished=True)


def complete(subject: Subject, release: Release) -> None:
    """Add what every release carries, and let go of what this process need not keep."""
    claim, runtime = subject.claim, subject.runtime
    recording.keep_pending(subject)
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


def measure(subject: Subject, release: Release, seconds: float) -> None:
    metrics, claim, kind = subject.runtime.metrics, subject.claim, subject.kind.id
    if subject.notes.stumbles:
        result = "error"
    elif release.state in (State.WAITING, State.RETRYING, State.FAILED):
        result = release.state.lower()
    else:
        result = "success" if subject.ran else "idle"
    metrics.passes.labels(kind, result).inc()
    metrics.pass_seconds.labels(kind).observe(seconds)
    metrics.queue_seconds.labels(kind).observe(claim.waited)
    if result == "success" and claim.changed is not None and not release.unfinished:
        metrics.change_seconds.labels(kind).observe(claim.changed + seconds)


def _delays(subject: Subject, agenda: Agenda, now: float) -> Iterator[float]:
    """The seconds until each reason for another pass."""
    # After a job that could run nothing, a pass at once would only bring another ticket.
    soonest = 1.0 if subject.runtime.job_queue and not subject.ran else 0.0
    for task in agenda.tasks:
        wait = subject.waits.get(task.handler.id)
        yield max(task.at - now, wait.recheck if wait else soonest)
    if sightings.is_unseen(subject):
        yield subject.hold.recheck if subject.hold else 0.0
    if _daemons_are_behind(subject, agenda):
        yield 0.0
    if agenda.record and agenda.record != subject.stored:
        yield max(next_restore(subject) - now, 0.0)
    elif subject.notes.restored > now - RESTORE_MEMORY and next_restore(subject) > now:
        yield next_restore(subject) - now  # the state annotation or the finalizer may be waiting for its turn


def _daemons_are_behind(subject: Subject, agenda: Agenda) -> bool:
    if subject.runtime.job_queue:  # they are in a worker, which gets no event for what this job has written
        return bool(subject.ran and (agenda.daemons or subject.has_daemons))
    return subject.runtime.daemons.is_behind(subject, subject.wanted_daemons(agenda))
