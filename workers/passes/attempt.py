"""One call of one handler, from its arguments to its outcome."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from oarlock._arguments.patch import Patch
from oarlock._declaring.handlers import Handler, Requeue, Trigger
from oarlock._errors import PermanentError
from oarlock._helpers.context import Call
from oarlock.common.errors import OarlockError
from oarlock.common.jsonable import NotJson, dig, jsonable
from oarlock.workers.program.calls import try_arguments
from oarlock.workers.program.observers import OBSERVERS, Ending
from oarlock.workers.program.results import log_failure, store_result
from oarlock.workers.program.stopped import AsyncStopped, SyncStopped, is_async
from oarlock.workers.progress.agenda import Task
from oarlock.workers.progress.matching import matches_change, matches_state
from oarlock.workers.progress.outcome import Outcome, after_failure, is_ignored, shorten
from oarlock.workers.progress.record import BLANK, Cause, Entry
from oarlock.workers.subject import Subject


class _SubhandlersUnfinished(OarlockError):
    def __init__(self, message: str, next: float) -> None:
        super().__init__(message)
        self.next = next


class Attempt:
    def __init__(self, subject: Subject, task: Task) -> None:
        self.subject = subject
        self.task = task
        self.handler = task.handler
        self.started = time.time()
        self.requeue: Requeue | None = None  # what a reconciler has asked for
        self._inputs = subject.inputs
        self._arguments = subject.arguments(subject.inputs, task.change)
        self._patch: Patch = self._arguments["patch"]
        self._subs = dict(task.entry.subs)
        self._applied: list[list[str]] = []
        self._pruned = False

    def run(self) -> Outcome:
        handler, task, log = self.handler, self.task, self.subject.logger
        if task.change and task.change.lost and handler.id in self.subject.kind.followers:
            log.warning("What %r last saw is no longer known, so its `old` is empty.", handler.id)
        try:
            if task.error:
                raise task.error
            self._call(handler, task.entry, self._arguments)
            finished = self.requeue is None or self.requeue.prune
            # A sub-handler that was done already has applied nothing now.
            if handler.prune and finished and not task.entry.subs:
                receipts = self.subject.notes.receipts
                self.subject.runtime.services.prune(task.entry.children, self._applied, self._inputs.body, receipts)
                self._pruned = True
            outcome = self._outcome(self._succeeded())
        except BaseException as error:
            if not is_ignored(handler, error):
                return self.fail(error)
            self._report(error, f"Handler {handler.id!r} failed, which it ignores")
            self._count("ignored", error)
            return self._outcome_if_possible(self._succeeded())
        (log.debug if task.routine else log.info)("Handler %r succeeded.", handler.id)
        self._count("succeeded")
        return outcome

    def fail(self, error: BaseException, *, keep_patch: bool = True) -> Outcome:
        """The outcome of having raised this. The patch is written all the same, unless it is the cause."""
        if not keep_patch:
            self._patch = Patch()
        entry = replace(self.task.entry, owed=self.task.cause, subs=dict(self._subs), children=self._children(True))
        if isinstance(error, _SubhandlersUnfinished):
            entry = replace(entry.calm(), subs=entry.subs, tries=entry.tries + 1, started=entry.started or self.started)
            entry = replace(entry, error=shorten(str(error)), next=error.next)
        else:
            entry = self._after_failure(self.handler, entry, error)
        if entry.failed:
            self._call_failure_hooks(error)
        else:
            self.subject.runtime.metrics.retries.labels(self.subject.kind.id).inc()
        self._count("failed" if entry.failed else "retrying", error)
        return self._outcome_if_possible(entry)

    def _call(self, handler: Handler, entry: Entry, arguments: Mapping[str, Any]) -> None:
        """Call a handler or a sub-handler, then those that it has registered, and put its result in the patch."""
        subject = self.subject
        arguments = {**arguments, **try_arguments(handler, entry, time.time())}
        if self.task.cause is Cause.TIMER:
            arguments["stopped"] = (AsyncStopped if is_async(handler.fn) else SyncStopped)(subject.runtime.exiting)
        call = Call(handler, arguments, subject.runtime.services, subject.kind.resource, self._inputs.body)
        call.applied = self._applied
        call.run_subhandlers = partial(self._run_subhandlers, arguments)
        result = invoke(subject, call)
        if call.subhandlers:
            self._run_subhandlers(arguments, call.subhandlers)
        if isinstance(result, Requeue):
            if handler.trigger is not Trigger.RECONCILE:
                raise PermanentError("Only a reconciler may return Requeue. Raise TemporaryError(delay=…) instead.")
            if result.prune and not self.handler.prune:
                raise PermanentError("Requeue(prune=True) has no effect without prune=True on the reconciler.")
            self.requeue = result
        else:
            store_result(self._patch, handler, result)

    def _run_subhandlers(self, arguments: Mapping[str, Any], handlers: Sequence[Handler]) -> None:
        wanted = [(sub, own) for sub in handlers if (own := self._sub_arguments(sub, arguments)) is not None]
        for sub, own in wanted:
            entry = self._subs.get(sub.id, BLANK)
            if entry.done or entry.failed or (entry.next or 0) > time.time():
                continue
            try:
                self._call(sub, entry, own)
            except _SubhandlersUnfinished as unfinished:
                self._subs[sub.id] = replace(entry, error=shorten(str(unfinished)), next=unfinished.next)
            except Exception as error:
                ignored = is_ignored(sub, error)
                self._subs[sub.id] = Entry(done=self.task.cause) if ignored else self._after_failure(sub, entry, error)
            else:
                self._subs[sub.id] = Entry(done=self.task.cause)
                self.subject.logger.info("Handler %r succeeded.", sub.id)

        open_subs = {sub.id: self._subs[sub.id] for sub, _ in wanted if not self._subs[sub.id].done}
        if retrying := {id: entry for id, entry in open_subs.items() if not entry.failed}:
            id = min(retrying, key=lambda id: retrying[id].next or 0)
            raise _SubhandlersUnfinished(f"{id}: {retrying[id].error}", retrying[id].next or time.time())
        if open_subs:
            raise PermanentError("; ".join(f"{id}: {entry.error}" for id, entry in open_subs.items()))

    def _sub_arguments(self, sub: Handler, parent: Mapping[str, Any]) -> dict[str, Any] | None:
        """None if its filters rule it out."""
        arguments = {name: value for name, value in parent.items() if name not in try_arguments(sub, BLANK, 0)}
        if sub.field and self.task.cause is Cause.UPDATE and not self.handler.field:
            old, new = dig(parent["old"], sub.field), dig(parent["new"], sub.field)
            assert self.task.change
            narrowed = self.subject.arguments(self._inputs, self.task.change._replace(old=old, new=new))
            arguments.update({name: narrowed[name] for name in ("old", "new", "diff")})
            if old == new or not matches_change(replace(sub, when=None), old, new, lambda: arguments):
                return None
            sub = replace(sub, field=None)
        return arguments if matches_state(sub, self._inputs.body, lambda: arguments) else None

    def _after_failure(self, handler: Handler, entry: Entry, error: BaseException) -> Entry:
        subject, now = self.subject, time.time()
        entry = replace(entry, started=entry.started or self.started)
        message, _ = _explain(subject, error)
        entry = after_failure(handler, entry, error, message, now=now, default_backoff=subject.runtime.settings.backoff)
        if entry.next is None:
            self._report(error, f"Handler {handler.id!r} failed for good", entry.error)
        else:
            self._report(error, f"Handler {handler.id!r} failed, and is tried again in {entry.next - now:.1f} s")
        return entry

    def _report(self, error: BaseException, headline: str, message: str | None = None) -> None:
        report(self.subject, error, headline, message)

    def _call_failure_hooks(self, error: BaseException) -> None:
        for hook in self.subject.kind.of(Trigger.FAILURE):
            arguments = {**self._arguments, "patch": self._patch, "handler": self.handler.id, "error": error}
            try:
                if matches_state(hook, self._inputs.body, arguments.copy):
                    arguments |= try_arguments(hook, self.task.entry, time.time())
                    subject = self.subject
                    call = Call(hook, arguments, subject.runtime.services, subject.kind.resource, self._inputs.body)
                    invoke(subject, call)
            except BaseException as hook_error:
                self._report(hook_error, f"The failure hook {hook.id!r} failed")

    def _succeeded(self) -> Entry:
        before, cause = self.task.entry, self.task.cause
        done = cause if cause in (Cause.CREATE, Cause.DELETE) else before.done
        return Entry(before.baseline, done, children=self._children(not self._pruned))

    def _children(self, keep_earlier: bool) -> tuple[tuple[str, ...], ...]:
        if not self.handler.prune:
            return self.task.entry.children
        earlier = self.task.entry.children if keep_earlier else ()
        return tuple(sorted({*earlier, *map(tuple, self._applied)}))

    def _outcome(self, entry: Entry) -> Outcome:
        handler, subject = self.handler, self.subject
        moves_baseline = handler.id in subject.kind.followers and self.task.cause is not Cause.TIMER
        shown = self._inputs.snapshot(handler.field) if entry.owed or moves_baseline else None
        patch = jsonable(dict(self._patch), "patch") if len(self._patch) else {}
        return Outcome(handler.id, entry, shown, not handler.field, patch, tuple(self._patch.fns))

    def _outcome_if_possible(self, entry: Entry) -> Outcome:
        try:
            return self._outcome(entry)
        except NotJson:
            self._patch = Patch()
            return self._outcome(entry)

    def _count(self, outcome: str, error: BaseException | None = None) -> None:
        count(self.subject, self.handler, outcome, self.started, self._arguments, self.task.entry.tries, error)

    def note_finished(self) -> None:
        """Tell the notes what this call has settled, whatever its outcome."""
        notes, handler, task = self.subject.notes, self.handler, self.task
        if notes.interrupted and notes.interrupted.handler == handler.id:
            notes.interrupted = None  # its outcome may equal what is stored, and then no write moves the serial
        if handler.id in notes.poked:
            notes.poked.remove(handler.id)
        if task.cause is Cause.TIMER:
            notes.ticks[handler.id] = _next_tick(handler, task.at if task.routine else self.started)
            if notes.edited and handler.id not in notes.edited.ticked:
                notes.edited = notes.edited._replace(ticked=(*notes.edited.ticked, handler.id))
        elif task.cause is Cause.RECONCILE or handler.id in self.subject.kind.resumers:
            notes.resumed[handler.id] = self.subject.generation
        if task.cause is Cause.RECONCILE:
            notes.ticks[handler.id] = None if self.requeue is None else time.time() + self.requeue.after


def invoke(subject: Subject, call: Call) -> Any:
    subject.notes.unsure = True
    call.receipts = subject.notes.receipts
    return subject.runtime.loop.invoke(call)


def count(
    subject: Subject,
    handler: Handler,
    outcome: str,
    started: float,
    arguments: Mapping[str, Any] | None = None,
    retry: int = 0,
    error: BaseException | None = None,
) -> None:
    metrics, kind = subject.runtime.metrics, subject.kind.id
    metrics.handler_calls.labels(kind, handler.id, outcome).inc()
    metrics.handler_seconds.labels(kind, handler.id).observe(time.time() - started)
    for observe in OBSERVERS:
        message = None if error is None else _explain(subject, error)[0]
        shown = arguments or {"body": subject.body}
        observe(Ending(subject.kind.resource, handler, shown, started, outcome, retry, message))


def report(subject: Subject, error: BaseException, headline: str, message: str | None = None) -> None:
    """Log a handler's failure, with the trace if it was not raised on purpose."""
    safe, secret = _explain(subject, error)
    log_failure(subject.logger, error, f"{headline}: {message or safe}", secret=secret, final=bool(message))


def _explain(subject: Subject, error: BaseException) -> tuple[str, bool]:
    return subject.runtime.services.explain(subject.kind.resource, subject.body, error)


def _next_tick(timer: Handler, due: float) -> float | None:
    """Ticks that were missed are not made up for."""
    now = time.time()
    if timer.interval is None:
        return None
    if timer.sharp and timer.interval > 0:
        return due + (math.floor((now - due) / timer.interval) + 1) * timer.interval
    return now + timer.interval
