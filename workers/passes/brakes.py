"""Slows down an object that keeps waking itself, or that keeps killing its process."""

import time

from oarlock._arguments.diff import diff
from oarlock.common.resources import Json
from oarlock.workers.progress.agenda import Wait
from oarlock.workers.progress.notes import Hold
from oarlock.workers.progress.outcome import backoff
from oarlock.workers.subject import Subject

_CRASHES = 2  # one may have been another object's doing
_STREAK = 20  # longer than any honest state machine
_PAUSE = 1.0  # seconds of quiet that end a streak
_LONGEST_SLOWING = 30.0
_NOISE = frozenset({"resourceVersion", "generation"})


def hold(subject: Subject) -> Wait | None:
    """Why no handler may run in this pass, if so."""
    notes, crashes, now = subject.notes, subject.claim.crashes, time.time()
    if crashes >= _CRASHES and crashes != notes.crashes:
        delay = backoff(crashes)
        reason = f"its process died {crashes} times in a row while handling it"
        subject.logger.error("Backing off for %.0f s: %s.", delay, reason)
        notes.hold = Hold(now + delay, reason, _situation(subject))
    notes.crashes = crashes
    if notes.hold is None:
        return None
    until, reason, crashed_on = notes.hold
    if now >= until or (crashed_on != _situation(subject) if crashed_on else subject.deleting):
        notes.hold = None
        notes.worked = now
        return None
    return Wait(reason, until - now, failing=bool(crashed_on))


def is_busy(subject: Subject) -> bool:
    """Whether its last pass ran handlers only a moment ago."""
    return time.time() - subject.notes.worked < _PAUSE


def suspects_own_writes(subject: Subject, busy: bool) -> bool:
    """After event handlers: whether a GET should show if it is their own client that keeps the object busy."""
    notes = subject.notes
    notes.rapid = notes.rapid + 1 if busy and subject.ran else 0
    return notes.unsure and notes.rapid > _STREAK // 2


def note_pass(subject: Subject, before: Json, *, woke_itself: bool) -> Wait | None:
    """Count a pass that ran handlers. Returns the hold that it has earned, if any."""
    notes, now = subject.notes, time.time()
    notes.streak = notes.streak + 1 if woke_itself else 0
    notes.worked = now
    if notes.streak < _STREAK:
        return None
    delay = min(0.25 * 2 ** min(notes.streak - _STREAK, 20), _LONGEST_SLOWING)
    fields = [item.field for item in diff(before, subject.body) if not _is_noise(subject, item.field)]
    what = ", ".join(".".join(field) for field in fields[:3]) or "what it depends on"
    reason = f"slowed, as it keeps waking itself: {what} changes each time that {', '.join(subject.ran)} runs"
    subject.logger.warning("A hot loop: %s. The next pass is in %.1f s.", reason, delay)
    subject.runtime.metrics.hot_loops.labels(subject.kind.id).inc()
    notes.hold = Hold(now + delay, reason)
    return Wait(reason, delay)


def _situation(subject: Subject) -> str:
    return f"{subject.inputs.snapshot().digest} {subject.deleting}"


def _is_noise(subject: Subject, field: tuple[str, ...]) -> bool:
    names = subject.kind.names
    return field[0] == "metadata" and field[-1] in {*_NOISE, names.progress, names.state, names.marker}
