"""Writes get through on an object that others write to, replace or redefine, and never stand in the way of a cure."""

import itertools

import pytest

from support import KubeError, eventually

KINDS = {"widgets": {}, "plains": {"status": False}, "growers": {"status": False}}
SOURCE = """
    import oarlock
    from calllog import logged

    @oarlock.reconcile(*$widgets, ready=True, annotations={"off": oarlock.ABSENT})
    @oarlock.reconcile(*$plains, annotations={"off": oarlock.ABSENT})
    @oarlock.reconcile(*$growers)
    @logged
    def keep(spec, patch, **_):
        if "every" in spec:
            return oarlock.Requeue(after=spec["every"])
        if spec.get("counted"):
            oarlock.set_condition("Counted", True, reason="Done")
            patch.fns.append(lambda body: body["status"].update(calls=body["status"].get("calls", 0) + 1))
        return spec.get("size")

    @oarlock.on.delete(*$widgets, labels={"kept": oarlock.ABSENT})
    @logged
    def clean(**_):
        pass
"""


@pytest.fixture
def before_patches(world):
    """Sets what happens just before each PATCH of one object reaches the API server."""

    def hook(kind, name, action):
        def before(request):
            if request.method == "PATCH" and request.path.removesuffix("/status") == kind.path(name):
                action(request)

        world.relay.before = before

    yield hook
    world.relay.before = None


def conditions(kind, name):
    return {each["type"]: each for each in kind.status(name)["conditions"]}


def sizes(world, name):
    return [call.spec["size"] for call in world.fleet.calls("keep", name)]


@pytest.mark.parametrize("plural", ["widgets", "plains"])
def test_writes_get_through_though_every_one_meets_a_newer_version(world, before_patches, plural):
    kind, beats, name = getattr(world, plural), itertools.count(), f"busy-{plural}"
    edits = [{"size": 2}, None]  # while the first result is on its way, as a JSON Patch

    def beat(_):
        number, status = next(beats), kind.status(name)
        others = [each for each in status.get("conditions", ()) if each["type"] != "Beating"]
        status = {"beat": number, "conditions": [{"type": "Beating", "message": str(number)}, *others]}
        kind.patch_status(name, status) if plural == "widgets" else kind.patch(name, status=status)
        if sizes(world, name) and edits and (edit := edits.pop()):
            kind.patch(name, spec=edit)

    before_patches(kind, name, beat)
    kind.create(name, spec={"size": 1, "counted": True}, annotations={"spelling": "<a> & \u2028é"})
    eventually(lambda: kind.status(name)["keep"] == 2 and kind.state(name) == "Ready", 20)
    world.settle()
    status, found = kind.status(name), conditions(kind, name)
    assert (sizes(world, name), status["calls"]) == ([1, 2], 2)
    assert status["beat"] == int(found["Beating"]["message"]) == next(beats) - 1
    assert [each["type"] for each in status["conditions"]].count("Counted") == 1
    kind.delete(name)
    kind.wait_until_gone(name)
    assert not [line for line in world.fleet.log.splitlines() if name in line and "Trying again" in line]


def test_a_write_that_was_held_up_does_not_pass_a_later_record(world, before_patches):
    plains, sent = world.plains, []
    plains.create("fenced", spec={"size": 1})
    plains.wait_for_state("fenced")

    def crowd(request):
        sent.append(request.body)
        plains.patch("fenced", status={"beat": len(sent)})

    before_patches(plains, "fenced", crowd)
    plains.patch("fenced", spec={"size": 2})
    eventually(lambda: plains.status("fenced")["keep"] == 2, 20)
    world.settle()
    plains.patch("fenced", status={"keep": 1})  # all is as that write found it, but for the record
    with pytest.raises(KubeError) as refusal:
        plains.patch("fenced", sent[-1])
    assert refusal.value.status == 422


def test_the_finalizer_is_back_at_once_however_often_the_object_is_replaced(world):
    widgets = world.widgets
    widgets.create("replaced", spec={"size": 1})
    widgets.wait_for_state("replaced")
    for _ in range(12):
        widgets.patch("replaced", metadata={"annotations": None, "finalizers": None})
        eventually(lambda: widgets.finalizers("replaced"), 15)
    assert widgets.annotations("replaced") == {}  # these do wait
    widgets.delete("replaced")
    widgets.wait_until_gone("replaced")
    assert [call.handler for call in world.fleet.calls(name="replaced")] == ["keep", "clean"]


def test_an_edit_or_a_retry_supersedes_an_outcome_that_is_refused(world):
    widgets, fleet = world.widgets, world.fleet
    widgets.create("refused", spec={"size": 1})
    widgets.wait_for_state("refused")

    def is_second(request):
        return request.path == widgets.path("refused") + "/status" and "'keep': 2" in str(request.body)

    fault = world.relay.fail(403, times=float("inf"), when=is_second)
    widgets.patch("refused", spec={"size": 2})
    widgets.wait_for_state("refused", "Retrying")
    fleet.cli("retry", f"{widgets.id}/refused", "-n", fleet.namespace)
    eventually(lambda: sizes(world, "refused")[:3] == [1, 2, 2], 20)
    widgets.patch("refused", spec={"size": 1})  # the baseline again, but the call in between has had its effects
    eventually(lambda: sizes(world, "refused")[-1] == 1, 20)
    widgets.wait_for_state("refused")
    fault.times = 0


def test_the_finalizer_does_not_wait_for_a_record_that_does_not_fit(world):
    widgets = world.widgets
    widgets.create("full", spec={}, annotations={"a": "x" * (256 * 1024 - 10)})
    eventually(lambda: widgets.finalizers("full"), 20)
    widgets.delete("full")
    widgets.wait_until_gone("full", 20)
    assert len(world.fleet.calls("clean", "full")) == 1


def test_the_status_subresource_may_come_and_go(world, kube):
    growers, definitions = world.growers, kube.kind("apiextensions.k8s.io/v1", "CustomResourceDefinition")
    growers.create("probe", spec={})
    tries = itertools.count()
    for size, subresources in enumerate(({"status": {}}, {}), 1):
        definitions.patch(growers.id, [{"op": "add", "path": "/spec/versions/0/subresources", "value": subresources}])

        def is_in_force(apart=bool(subresources)):
            status = {"try": next(tries)}
            return (growers.patch("probe", status=status).get("status") != status) == apart

        eventually(is_in_force)
        growers.create(f"g{size}", spec={"size": size, "counted": True})
        growers.wait_for_state(f"g{size}")
        world.settle()
        assert (growers.status(f"g{size}").get("keep"), growers.status(f"g{size}").get("calls")) == (size, 1)
    assert "prunes it" not in world.fleet.log


def test_a_reconciler_that_is_filtered_out_claims_nothing_and_goes_on_afterwards(world):
    widgets = world.widgets
    for name, spec in (("paused", {"every": 0.2}), ("edited", {"size": 1})):
        widgets.create(name, spec=spec)
        widgets.wait_for_state(name)
        widgets.patch(name, annotations={"off": "yes"})
    widgets.patch("edited", spec={"size": 2})
    world.settle()
    assert conditions(widgets, "edited")["Ready"]["status"] == "Unknown"

    calls = len(world.fleet.calls("keep", "paused"))
    for name in ("paused", "edited"):
        widgets.patch(name, annotations={"off": None})
    eventually(lambda: len(world.fleet.calls("keep", "paused")) >= calls + 2, 20)
    widgets.delete("paused")
    ready = eventually(lambda: (found := conditions(widgets, "edited")["Ready"])["status"] == "True" and found)
    assert (ready["observedGeneration"], sizes(world, "edited")) == (2, [1, 2])


def test_the_log_says_when_a_filter_has_cost_an_object_its_clean_up(world):
    world.widgets.create("kept", spec={})
    world.widgets.wait_for_state("kept")
    world.widgets.patch("kept", labels={"kept": "yes"})
    eventually(lambda: "kept" in world.fleet.log and "filters of 'clean' no longer match" in world.fleet.log, 20)
    assert (world.widgets.finalizers("kept"), world.fleet.log.count("no longer match")) == ([], 1)
