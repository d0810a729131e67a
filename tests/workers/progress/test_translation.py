"""A record in another version of its kind: the conversion is no change, and no edit is lost."""

from dataclasses import replace
from functools import reduce

import pytest
from hypothesis import given
from hypothesis import strategies as st

from oarlock._declaring.handlers import Handler, Trigger
from oarlock.common.jsonable import dig, merge
from oarlock.workers.progress import codec, unseen
from oarlock.workers.progress.agenda import Situation
from oarlock.workers.progress.due import assess
from oarlock.workers.progress.inputs import Inputs
from oarlock.workers.progress.outcome import Outcome
from oarlock.workers.progress.record import Entry, Record
from oarlock.workers.progress.reshaping import by_example, by_guess
from oarlock.workers.progress.schedule import Edit, Schedule
from oarlock.workers.progress.translation import Translation, next_source

V1, V2 = "example.dev/v1", "example.dev/v2"
PATHS = {  # each value's place in the two versions
    "size": ("spec.size", "spec.size"),
    "owner": ("spec.owner", "spec.ownerRef"),
    "host": ("spec.db.host", "spec.storage.sql.host"),
    "port": ("spec.db.port", "spec.storage.sql.port"),
    "tier": ("metadata.labels.tier", "metadata.labels.tier"),
    "phase": ("status.phase", "status.stage"),
}
STATES = st.fixed_dictionaries({}, optional=dict.fromkeys(PATHS, st.sampled_from(["a", "b", "c"])))
FULL = st.fixed_dictionaries({name: st.sampled_from([f"{name}-1", f"{name}-2"]) for name in PATHS})


def path(name, version):
    return tuple(PATHS[name][version == V2].split("."))


def inputs(state, version):
    body = {"apiVersion": version, "metadata": {"uid": "u"}, "spec": {"fixed": 0}}
    for name, value in state.items():
        body = merge(body, reduce(lambda inner, key: {key: inner}, reversed(path(name, version)), value))
    return Inputs(body)


def code(version):
    fields = [path(name, version) for name in ("size", "owner", "host", "phase")]
    handlers = [Handler(fn=print, id=f"on/{'.'.join(field)}", trigger=Trigger.UPDATE, field=field) for field in fields]
    handlers += [
        Handler(fn=print, id=trigger.value, trigger=trigger) for trigger in (Trigger.UPDATE, Trigger.RECONCILE)
    ]
    return {handler.id: [handler] for handler in handlers}


def handle(record, state, version, *, example=True):
    """Translate the record, and call all that is due. Returns the record as it is read back, and each call's `old`."""
    now, handlers, calls = inputs(state, version), code(version), {}
    while record and (source := next_source(record, version, handlers)):
        translation = Translation(source, inputs(state, source) if example else None, now)
        record = translation.record(record, {id: stack[0].field for id, stack in handlers.items()})
    while True:
        agenda = assess(Situation(handlers, now, record, Schedule({"reconcile": ""}), 0.0, lambda *_: {}))
        record = replace(agenda.record, api_version=version)
        if not agenda.tasks:
            return codec.decode(codec.encode(record), "u"), calls
        task = agenda.tasks[0]
        calls[task.handler.id] = task.change.old
        record = Outcome(task.handler.id, Entry(), now.snapshot(task.handler.field)).fold(record, now)


def expected(earlier, later, version):
    before, after = inputs(earlier, version), inputs(later, version)
    fields = {id: stack[0].field for id, stack in code(version).items()}
    return {id: before.value(field) for id, field in fields.items() if before.value(field) != after.value(field)}


@given(FULL, FULL, st.permutations([V1, V2]))
def test_the_calls_are_those_of_an_edit_in_the_new_version(earlier, later, versions):
    record, _ = handle(None, earlier, versions[0])
    assert handle(record, later, versions[1])[1] == expected(earlier, later, versions[1])


@given(STATES, st.lists(st.sampled_from([V1, V2]), min_size=2, max_size=5), st.booleans())
def test_an_object_that_nobody_edits_gets_no_call_however_the_versions_take_turns(state, versions, example):
    record, _ = handle(None, state, versions[0])
    for version in versions[1:]:
        record, calls = handle(record, state, version, example=example)
        assert calls == {}


@given(st.lists(st.tuples(STATES, st.sampled_from([V1, V2])), min_size=2, max_size=4))
def test_no_edit_is_lost_even_among_equal_and_absent_values(steps):
    state, version = steps[0]
    record, _ = handle(None, state, version)
    seen = dict.fromkeys(code(version), state)
    for later, version in steps[1:]:
        record, calls = handle(record, later, version)
        owed = {id for id in code(version) if id in expected(seen.get(id, state), later, version)}
        assert owed <= calls.keys()
        seen, state = seen | dict.fromkeys(code(version), later), later


def test_an_entry_that_this_code_does_not_know_keeps_its_version():
    record, _ = handle(None, {"owner": "ann"}, V1)
    record, _ = handle(record, {"owner": "bob"}, V2)
    assert record.untranslated["on/spec.owner"] == V1
    assert handle(record, {"owner": "bob"}, V1)[1] == {"on/spec.owner": "ann"}


def test_an_edit_whose_earlier_value_is_lost_stays_due():
    record, _ = handle(None, {"owner": "ann"}, V1)
    assert handle(replace(record, values={}), {"owner": "ann"}, V2)[1] == {}
    assert "update" in handle(replace(record, values={}), {"owner": "bob"}, V2)[1]


def test_an_edit_that_looks_like_the_conversion_stays_due():
    earlier, moved = inputs({"owner": "ann"}, V1).snapshot(), inputs({"owner": "ann"}, V2)
    assert Translation(V1, None, moved).snapshot(earlier, None) == moved.snapshot()
    assert Translation(V1, None, moved, edited=True).snapshot(earlier, None) == earlier
    seconds, minutes = ({"metadata": {"uid": "u"}, "spec": {"wait": wait}} for wait in (3600, 60))
    same_number = Inputs(minutes).snapshot()
    assert Translation(V1, Inputs(seconds), Inputs(minutes)).snapshot(same_number, None).digest != same_number.digest


def test_failures_idle_timers_and_unwritten_outcomes_go_on():
    before, after = inputs({"owner": "ann"}, V1), inputs({"owner": "ann"}, V2)
    translation, old, new = Translation(V1, before, after), before.snapshot(), after.snapshot()
    failed = Record("u", entries={"make": Entry(owed="create", tried=old.digest, failed=True)}, api_version=V1)
    record = translation.record(failed, {"make": None})
    assert record.entries == {"make": Entry(owed="create", tried=new.digest, failed=True)}
    assert translation.schedule(Schedule(edited=Edit(old.digest, 5.0))).edited == Edit(new.digest, 5.0)

    result = Outcome("change", Entry(), old, patch={"status": {"change": 1}})
    assert translation.outcome(result, None, record) == replace(result, shown=new)
    assert translation.outcome(replace(result, patch={"spec": {"owner": "bob"}}), None, record) is None


@pytest.mark.parametrize(
    ("earlier", "before", "after", "reshaped"),
    [
        pytest.param({"a": 1}, {"a": 2}, {"a": 2, "new": 9}, {"a": 1, "new": 9}, id="a default is added"),
        pytest.param({}, {"a": 2}, {"b": 2}, {}, id="the edit added it"),
        pytest.param({"x": {"a": 1, "b": 2}}, {"x": {"a": 1}}, {"y": {"a": 1}}, {"y": {"a": 1, "b": 2}}, id="removed"),
        pytest.param({"a": 0, "b": 1}, {"a": 1, "b": 1}, {"c": 1, "d": 1}, {"c": 0, "d": 0}, id="either of two"),
        pytest.param({"a": 1}, {"a": 2}, {"b": "2s"}, {"a": 1}, id="renamed and computed"),
        pytest.param({"l": [{"a": 1}]}, {"l": [{"a": 3}, {"a": 1}]}, {"l": [{"b": 3}, {"b": 1}]}, {"l": [{"b": 1}]}),
        pytest.param({"l": [{"a": 1}]}, {"l": [{"a": 2}]}, {"m": [{"b": 2}]}, {"m": [{"b": 1}]}, id="a list moves"),
    ],
)
def test_an_edit_is_undone_in_the_new_shape(earlier, before, after, reshaped):
    assert by_example(earlier, before, after) == reshaped


@pytest.mark.parametrize(
    ("before", "after", "converted"),
    [
        pytest.param({"a": 1}, {"b": 1}, {"b": 1}, id="moved"),
        pytest.param({"a": 1}, {"a": 1, "b": {"c": 1}}, {"a": 1}, id="added"),
        pytest.param({"a": 1}, {"b": 1, "c": 1}, {}, id="either may be the one that was added"),
        pytest.param({"l": [{"a": 1}]}, {"l": [{"b": 1, "c": 2}]}, {"l": [{"b": 1}]}, id="added in a list"),
        pytest.param({"host": "x"}, {"hosts": ["x", "y"]}, {"hosts": ["x"]}, id="a list in place of one value"),
        pytest.param({"wait": "1m"}, {"wait": "61s"}, {"wait": "1m"}, id="more exact"),
    ],
)
def test_what_users_may_have_written_in_the_new_version_is_not_the_conversions(before, after, converted):
    def spec(*versions):
        writes = [{"apiVersion": version, "fieldsV1": {"f:spec": {}}} for version in versions]
        return unseen.converted({"spec": before}, {"spec": after}, unseen.written_outside(V1, V2, writes))["spec"]

    assert spec(V1) == after
    assert spec(V1, V2) == spec("example.dev/v3") == spec() == converted


def test_a_guess_follows_only_values_that_have_moved():
    earlier = {"spec": {"a": 1, "b": 2, "l": [{"x": 1}]}, "metadata": {"labels": {"one": "yes"}}}
    present = {"spec": {"c": 1, "d": 3, "l": [{"y": 1}]}, "metadata": {"labels": {"two": "yes"}}}
    assert by_guess(earlier, present) == {**earlier, "spec": {"c": 1, "b": 2, "l": [{"y": 1}]}}


KEYS = st.sampled_from("abc")
TREES = st.recursive(st.integers(0, 2), lambda part: st.lists(part, max_size=2) | st.dictionaries(KEYS, part))


@given(TREES, TREES, TREES)
def test_any_conversion_keeps_an_edit_and_changes_no_value_in_place(earlier, before, after):
    bodies = [{"metadata": {"uid": "u"}, "spec": spec} for spec in (earlier, before, after)]
    text = repr(bodies)
    then, old, new = map(Inputs, bodies)
    for field in (None, ("spec",), ("spec", "a")):
        translated = Translation(V1, old, new).snapshot(then.snapshot(field), field)
        unedited = dig(bodies[0], field or ()) == dig(bodies[1], field or ())
        assert (translated.digest == new.snapshot(field).digest) == unedited
    by_guess(earlier, after)
    assert repr(bodies) == text
