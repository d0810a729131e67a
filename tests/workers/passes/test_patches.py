"""What a write sends, and how it is rebased after a conflict."""

from dataclasses import replace

import pytest

from oarlock import on
from oarlock.common.jsonable import merge
from oarlock.common.kube.errors import ApiError, Conflict, Forbidden, Unreachable
from oarlock.workers.passes.attempt import Attempt
from oarlock.workers.passes.patches import PatchRejected, Write
from oarlock.workers.progress.outcome import Outcome
from oarlock.workers.subject import ObjectGone
from support.offline import NAMES, WIDGETS, widget

CONFLICT = Conflict(409)


@pytest.fixture
def write_of(offline):
    """The write that follows a handler with this body."""

    def make(action, decorator=on.create):
        offline.on(decorator, "make", action)
        offline.on(on.update, "change")
        subject = offline.subject()
        agenda = subject.reschedule()
        subject.draft(agenda.record)
        outcome = Attempt(subject, agenda.tasks[0]).run()
        subject.note_called(agenda.tasks[0], None)
        return Write(subject, outcome, lambda: False)

    return make


def patched(body, request):
    """The body with the request merged in, at the next version."""
    version = int(body["metadata"]["resourceVersion"])
    assert request.patch["metadata"]["resourceVersion"] == str(version)
    return merge(merge(body, request.patch), {"metadata": {"resourceVersion": str(version + 1)}})


def rebased(write, error, live):
    """The request that follows when the first is refused."""
    write.refused(write.next_request(), error)
    assert (write.next_request(), write.agenda) == (None, None)
    write.rebase(live)
    return write.next_request()


def due(write):
    return [task.handler.id for task in write.agenda.tasks]


def test_the_patch_and_the_record_go_in_one_request(write_of):
    write = write_of(lambda **_: "done")
    request = write.next_request()
    assert request.patch["status"] == {"make": "done"}
    assert request.patch["metadata"]["annotations"].keys() == {NAMES.progress, NAMES.state, NAMES.marker}
    write.accepted(request, patched(widget(), request))
    assert (due(write), write.agenda.record.state) == ([], "Ready")


def test_a_status_subresource_is_written_before_the_record(offline, write_of):
    offline.resource = replace(WIDGETS, subresources=frozenset({"status"}))
    write = write_of(lambda **_: "done")
    status = write.next_request()
    assert (status.subresource, status.patch["metadata"].keys()) == ("status", {"resourceVersion"})
    write.accepted(status, patched(widget(), status))
    main = write.next_request()
    assert (main.subresource, main.patch.keys(), main.patch["metadata"]["resourceVersion"]) == (None, {"metadata"}, "2")


def test_an_edit_that_caused_the_conflict_is_still_due_afterwards(write_of):
    write, live = write_of(lambda **_: "done"), widget(5, {"size": 2})
    request = rebased(write, CONFLICT, live)
    assert request.patch["metadata"]["annotations"].get(NAMES.state) != "Ready"
    write.accepted(request, patched(live, request))
    [task] = write.agenda.tasks
    assert (task.handler.id, task.change.old["spec"], task.change.new["spec"]) == ("change", {"size": 1}, {"size": 2})


def test_a_reconcilers_own_patch_is_a_change_only_to_other_handlers(write_of):
    write, live = write_of(lambda patch, **_: patch.spec.update(colour="red"), on.reconcile), widget(5)
    request = rebased(write, CONFLICT, live)
    assert request.patch["spec"] == {"colour": "red"}
    write.accepted(request, patched(live, request))
    assert due(write) == ["change"]


def test_patch_functions_run_again_on_the_live_body(write_of):
    def double(body):
        body["spec"]["size"] *= 2

    write = write_of(lambda patch, **_: patch.fns.append(double))
    assert rebased(write, CONFLICT, widget(5, {"size": 10})).patch["spec"] == {"size": 20}


def test_finalizers_added_meanwhile_are_kept(offline, write_of):
    offline.on(on.delete, "unmake")
    request = rebased(write_of(lambda **_: None), CONFLICT, widget(5, finalizers=["example.dev/other"]))
    assert request.patch["metadata"]["finalizers"] == ["example.dev/other", NAMES.finalizer]


@pytest.mark.parametrize("arrived", [True, False])
def test_a_request_without_an_answer_is_repeated_only_if_it_did_not_arrive(write_of, arrived):
    write = write_of(
        lambda patch, **_: patch.fns.append(lambda body: body["spec"].update(size=body["spec"]["size"] + 1))
    )
    first = write.next_request()
    write.refused(first, Unreachable(0))
    write.rebase(patched(widget(), first) if arrived else widget())
    assert write.next_request() == (None if arrived else first)


def test_a_patch_without_a_record_survives_a_conflict_that_erased_the_annotations(offline, write_of):
    first = write_of(lambda **_: None).next_request()
    subject = offline.subject(patched(widget(), first))
    write = Write(subject, Outcome("look", patch={"status": {"seen": True}}), lambda: False)
    assert rebased(write, CONFLICT, widget(5)).patch["status"] == {"seen": True}


def test_a_rebase_finds_that_the_object_is_gone(write_of):
    with pytest.raises(ObjectGone):
        rebased(write_of(lambda **_: None), CONFLICT, None)


def test_the_eleventh_conflict_ends_the_write(write_of):
    write = write_of(lambda **_: None)
    for version in range(2, 12):
        assert rebased(write, CONFLICT, widget(version)).patch["metadata"]["resourceVersion"] == str(version)
    with pytest.raises(Conflict):
        rebased(write, CONFLICT, widget(12))


@pytest.mark.parametrize(
    ("result", "error", "raised"),
    [("done", ApiError(422), PatchRejected), (None, ApiError(422), ApiError), ("done", Forbidden(403), Forbidden)],
)
def test_a_refusal_is_the_handlers_fault_only_if_its_patch_is_invalid(write_of, result, error, raised):
    write = write_of(lambda **_: result)
    with pytest.raises(raised):
        write.refused(write.next_request(), error)
