"""`on.event`: handlers that see each version that reaches a worker, and leave nothing on the record."""

import time
from collections.abc import Iterator

from oarlock._declaring.handlers import Handler
from oarlock._helpers.context import Call
from oarlock.common.jsonable import jsonable
from oarlock.workers.passes.attempt import count, invoke, report
from oarlock.workers.program.calls import copied, try_arguments
from oarlock.workers.program.results import store_result
from oarlock.workers.progress.matching import matches_state
from oarlock.workers.progress.outcome import Outcome
from oarlock.workers.progress.record import BLANK
from oarlock.workers.subject import Subject

_DELETED = ["", "DELETED"]  # in place of a generation and a version


def is_unseen(subject: Subject) -> bool:
    return bool(subject.kind.events) and subject.notes.sighted != [subject.generation, subject.version]


def event_type(subject: Subject) -> str | None:
    """None stands for an object that was found in a list, rather than seen to change."""
    sighted = subject.notes.sighted
    if sighted is None:
        return None if "listed" in subject.claim.marks else "ADDED"
    return "MODIFIED" if sighted[0] == subject.generation else None


def show_deletion(subject: Subject) -> None:
    """Once, and after the first sighting if that has not been shown yet."""
    sighted = subject.notes.sighted
    if sighted != _DELETED:
        for type in ["DELETED"] if sighted else [event_type(subject), "DELETED"]:
            list(show(subject, type))  # there is nothing left to write to
        subject.notes.sighted = _DELETED


def show(subject: Subject, type: str | None) -> Iterator[Outcome]:
    """Call each event handler that matches, and yield what it wants written. A failure is logged and not retried."""
    version = subject.version
    called: list[Handler] = []
    for handler in subject.kind.events:
        if any(handler.fn is other.fn and handler.id == other.id for other in called):
            continue
        started, body = time.time(), subject.body
        arguments = subject.arguments(subject.inputs, None)
        arguments.update(type=type, event={"type": type, "object": copied(body)})
        patch = arguments["patch"]
        try:
            if not matches_state(handler, body, arguments.copy):
                continue
            called.append(handler)
            arguments |= try_arguments(handler, BLANK, started)
            call = Call(handler, arguments, subject.runtime.services, subject.kind.resource, body)
            store_result(patch, handler, invoke(subject, call))
            outcome = Outcome(handler.id, patch=jsonable(dict(patch), "patch"), fns=tuple(patch.fns))
        except BaseException as error:
            report(subject, error, f"Handler {handler.id!r} failed, and is not tried again for this event")
            count(subject, handler, "ignored", started, arguments, error=error)
        else:
            count(subject, handler, "succeeded", started, arguments)
            yield outcome
    subject.notes.sighted = [subject.generation, version]
