"""What is due, under any order of edits, failures and releases. The record goes through its text at every write."""

import math
from dataclasses import replace

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from oarlock._declaring.handlers import Handler, Trigger
from oarlock._errors import PermanentError, TemporaryError
from oarlock.common.jsonable import dig, merge
from oarlock.workers.progress import codec
from oarlock.workers.progress.agenda import Situation
from oarlock.workers.progress.due import assess
from oarlock.workers.progress.inputs import Inputs
from oarlock.workers.progress.outcome import Outcome, after_failure
from oarlock.workers.progress.record import Cause, Entry, Record, State
from oarlock.workers.progress.schedule import Schedule

SIZE, PHASE = ("spec", "size"), ("status", "phase")
VALUES = st.sampled_from([1, 2, 3, None])
RESULTS = st.sampled_from(["success", "success", "success", "temporary", "permanent", "interrupted"])


def handler(id, trigger, **options):
    return Handler(fn=print, id=id, trigger=trigger, **options)


FIRST_RELEASE = [
    handler("create", Trigger.CREATE),
    handler("create-too", Trigger.CREATE),
    handler("update", Trigger.UPDATE),
    handler("update-size", Trigger.UPDATE, field=SIZE),
    handler("update-labelled", Trigger.UPDATE, labels={"on": "yes"}),
    handler("size", Trigger.FIELD, field=SIZE),
    handler("size-3", Trigger.FIELD, field=SIZE, new=3),
    handler("phase", Trigger.FIELD, field=PHASE),
    handler("reconcile", Trigger.RECONCILE),
    handler("delete", Trigger.DELETE),
    handler("delete-too", Trigger.DELETE),
]


class Progress(RuleBasedStateMachine):
    """`seen` is the model: the inputs that each handler has last dealt with. `dirty` ones may have half applied."""

    @initialize(left_out=st.sets(st.sampled_from(FIRST_RELEASE), max_size=8), size=VALUES, budget=st.booleans())
    def create(self, left_out, size, budget):
        self.handlers = [each for each in FIRST_RELEASE if each not in left_out or each.id == "update"]
        self.body = merge({"metadata": {"uid": "u"}, "spec": {"fixed": 0}}, {"spec": {"size": size}})
        self.record, self.finalized, self.schedule, self.now = None, False, Schedule(), 1000.0
        self.budget = codec.VALUES_BUDGET if budget else 0  # without one, every `old` is lost
        self.done, self.dirty, self.releases = set(), set(), 0
        self.seen = {each.id: self._inputs(each) if each.trigger is Trigger.UPDATE else None for each in self.handlers}
        self.seen.pop("reconcile", None)
        self._write()

    @rule(path=st.sampled_from([SIZE, SIZE, PHASE, ("spec", "colour"), ("spec", "own")]), value=VALUES)
    def edit(self, path, value):
        self.body = merge(self.body, {path[0]: {path[1]: value}})

    @rule(value=st.sampled_from(["yes", None]))
    def label(self, value):
        self.body = merge(self.body, {"metadata": {"labels": {"on": value}}})

    @rule(value=st.sampled_from(["a", "b"]))
    def another_operator_keeps_its_books(self, value):
        before = self._due()
        self.body = merge(self.body, {"metadata": {"annotations": {"other.oarlock.dev/progress": value}}})
        assert [task.handler for task in self._due()] == [task.handler for task in before]

    @precondition(lambda self: self.body["spec"].get("size") == 3)
    @rule()
    def delete(self):
        self.body = merge(self.body, {"metadata": {"deletionTimestamp": "now"}})

    @rule()
    def time_passes(self):
        self.now += 10

    @precondition(lambda self: self._due())
    @rule(pick=st.integers(0, 10), result=RESULTS, patch=st.sampled_from([None, 1, 2]), meanwhile=st.none() | VALUES)
    def call(self, pick, result, patch, meanwhile):
        due = self._due()
        task = due[pick % len(due)]
        own, entry = task.handler, task.entry
        self._check(task)
        self.record, shown = self._assess().record, Inputs(self.body).snapshot(own.field)
        saw = self._inputs(own)
        if meanwhile:
            self.edit(SIZE, meanwhile)
        patch = {"spec": {"own": patch}} if patch and result != "interrupted" else {}

        if result == "success":
            entry = Entry(entry.baseline, task.cause if task.cause in (Cause.CREATE, Cause.DELETE) else entry.done)
            self.done.add(own.id)
            self.dirty.discard(own.id)
            self.seen[own.id] = saw if own.field else merge(saw, patch)
            self.schedule.resumed[own.id] = ""
            shown = None if entry.done else shown
        else:
            self.dirty.add(own.id)
            entry = replace(entry, owed=task.cause)
            error = PermanentError("no") if result == "permanent" else TemporaryError("later", delay=5)
            if result != "interrupted":
                entry = after_failure(own, entry, error, "no", now=self.now, default_backoff=None)
                self.schedule.resumed[own.id] = ""
        outcome = Outcome(own.id, entry, shown, not own.field, patch)
        self.body = outcome.applied_to(self.body)
        self.record = outcome.fold(self.record, Inputs(self.body))
        assert outcome.fold(self.record, Inputs(self.body)) == self.record
        self._write()
        if result in ("temporary", "permanent") and not meanwhile:
            assert own not in [task.handler for task in self._due()], "a failure is tried again at once"
            assert self.record.state in (State.RETRYING, State.FAILED)

    @rule()
    def settle(self):
        self.time_passes()
        self._write()
        for _ in range(len(self.handlers) * 2):
            if self._due():
                self.call(0, "success", None, None)
        assert self._due() == []
        stuck = {task.handler.id for task in self._assess().tasks if task.at == math.inf}
        assert (self.record.state is State.FAILED) == bool(stuck)
        if "deletionTimestamp" in self.body["metadata"]:
            owed = {each.id for each in self.handlers if each.trigger is Trigger.DELETE} - self.done
            assert (owed, self.finalized) == (stuck, bool(stuck))
            return
        assert stuck or self.record.state is State.READY
        for each in self.handlers:
            waits = each.trigger is Trigger.UPDATE and stuck & {"create", "create-too"}
            if each.id in stuck or waits or each.trigger is Trigger.DELETE or not self._passes_filters(each):
                continue
            assert each.id not in self.dirty, f"{each.id} was left half applied"
            if each.trigger is Trigger.CREATE:
                assert each.id in self.done
            elif each.new is None:
                assert self.seen[each.id] == self._inputs(each), f"{each.id} has missed the last state"

    @precondition(lambda self: self.releases < 2 and "deletionTimestamp" not in self.body["metadata"])
    @rule(like=st.sampled_from(FIRST_RELEASE[:8]), rename=st.booleans(), edit=VALUES)
    def release(self, like, rename, edit):
        """A handler that is added or renamed inherits the settled state: it repeats nothing, and misses nothing."""
        self.settle()
        known = any(each.field == PHASE for each in self.handlers)
        if self.record.state is not State.READY or (like.field == PHASE and not known):
            return
        self.releases += 1
        added = replace(like, id=f"{like.id}-{self.releases}")
        self.handlers = [*(each for each in self.handlers if not (rename and each.id == like.id)), added]
        self.seen[added.id] = self._inputs(added)
        self.done.add(added.id)
        assert self._due() == []
        if self.budget == 0:
            self._write()  # with its value lost, a baseline can be inherited only while it is the present
        self.edit(SIZE, edit)

    @invariant()
    def assessing_again_changes_nothing(self):
        first = self._assess()
        second = self._assess(first.record)
        assert second.record == first.record
        assert [(task.handler, task.at) for task in second.tasks] == [(task.handler, task.at) for task in first.tasks]

    def teardown(self):
        if hasattr(self, "body"):
            self.settle()
            assert self._assess().record == self.record, "an idle object needs a write"

    def _check(self, task):
        own = task.handler
        assert self._passes_filters(own)
        assert (own.trigger is Trigger.DELETE) == ("deletionTimestamp" in self.body["metadata"])
        if own.trigger in (Trigger.CREATE, Trigger.DELETE):
            assert own.id not in self.done, "a success is repeated"
        elif own.new is None and own.id in self.seen and (self.budget or not own.field):
            assert own.id in self.dirty or self.seen[own.id] != self._inputs(own), "a success is repeated"
            assert task.change.new == self._inputs(own)
            assert task.change.old == self.seen[own.id] or (task.change.lost and not self.budget)
        if own.trigger is Trigger.UPDATE:
            assert {each.id for each in self.handlers if each.trigger is Trigger.CREATE} <= self.done

    def _passes_filters(self, own):
        labelled = not own.labels or dig(self.body, ("metadata", "labels", "on")) == "yes"
        return labelled and own.new in (None, dig(self.body, SIZE))

    def _inputs(self, own):
        if own.field:
            return dig(self.body, own.field)
        labels = self.body["metadata"].get("labels")
        return {"spec": self.body["spec"], **({"metadata": {"labels": labels}} if labels else {})}

    def _assess(self, record=None):
        handlers = {each.id: [each] for each in self.handlers}
        known = (Inputs(self.body), record or self.record, self.schedule, self.now)
        return assess(Situation(handlers, *known, lambda *_: {}, has_finalizer=self.finalized))

    def _due(self):
        return self._assess().due(self.now)

    def _write(self):
        agenda = self._assess()
        self.record, self.finalized = codec.decode(codec.encode(agenda.record, self.budget), "u"), agenda.finalizer


TestProgress = Progress.TestCase
TestProgress.settings = settings(max_examples=150, stateful_step_count=30)


def agenda_for(handlers, record, schedule=None, **metadata):
    inputs = Inputs({"metadata": {"uid": "u", **metadata}, "spec": {"size": 1}})
    return assess(
        Situation({each.id: [each] for each in handlers}, inputs, record, schedule or Schedule(), 0.0, lambda *_: {})
    )


def test_an_object_is_not_ready_while_filters_keep_a_change_from_all_its_handlers():
    keep = handler("keep", Trigger.RECONCILE, labels={"on": "yes"}, ready=True, field=SIZE)
    seen = Inputs({"metadata": {"uid": "u"}, "spec": {"size": 1}}).snapshot(SIZE).digest
    for baseline, state in ((seen, State.READY), ("earlier", None)):
        record = Record("u", True, State.READY, entries={"keep": Entry(baseline)})
        agenda = agenda_for([keep], record, Schedule(requeued=("keep",), ticks={"keep": 5.0}))
        assert (agenda.record.state, agenda.overlooked) == (state, state is None)
        assert (agenda.schedule.requeued, agenda.schedule.ticks) == (("keep",), {"keep": 5.0})


def test_a_removed_handler_neither_fails_nor_waits_but_keeps_its_place():
    entry = Entry("earlier", owed=Cause.UPDATE, tries=3, error="no", next=9.0, waiting="needs b", blocker="widgets/b")
    record = Record("u", True, State.WAITING, entries={"removed": entry})
    after = agenda_for([handler("create", Trigger.CREATE)], record).record
    assert (after.state, after.entries) == (State.READY, {"removed": Entry("earlier", owed=Cause.UPDATE)})
