"""When a reconciler runs, and what shows on its object."""

import subprocess
from itertools import pairwise

import pytest

from support import eventually, program

KINDS = {"widgets": {}, "plains": {"status": False}, "gadgets": {}}
SOURCE = """
    import oarlock
    from calllog import is_open, logged, record, wait_for

    @oarlock.reconcile(*$widgets, ready=True, owns=["configmaps"])
    @oarlock.reconcile(*$plains, ready=True)
    @logged
    def keep(spec, **_):
        oarlock.set_condition("Big", spec.get("size", 0) > 1, reason="Measured", message=f"is {spec.get('size')}")
        if spec.get("fail"):
            raise oarlock.PermanentError("cannot be done")
        if "every" in spec:
            return oarlock.Requeue(after=spec["every"])

    @oarlock.on.failure(*$widgets)
    def mourn(name, handler, error, patch, **_):
        record("mourn", name=name, failed=handler, why=str(error))
        patch.status["mourned"] = True

    @oarlock.reconcile(*$gadgets, prune=True, lock=lambda spec, **_: spec.get("lock"),
                       needs=lambda spec, **_: [oarlock.Ref($widgets, name) for name in spec.get("needs", ())])
    @logged
    def guarded(spec, **_):
        if "gate" in spec:
            wait_for(spec["gate"])
        for part in spec.get("parts", ()):
            @oarlock.subhandler(id=part, param=part)
            def make(param, retry, **_):
                if param == "slow" and not retry:
                    raise oarlock.TemporaryError("not yet", delay=0.1)
                oarlock.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": param}})
"""


def condition(body, type):
    return {entry["type"]: entry for entry in body["status"]["conditions"]}[type]


def test_requeue_is_no_failure_and_writes_nothing(world):
    world.widgets.create("ticking", spec={"every": 0.2})
    version = world.widgets.wait_for_state("ticking")["metadata"]["resourceVersion"]
    calls = world.fleet.wait_for_calls("keep", 5, "ticking")
    assert {call.retry for call in calls} == {0}
    assert all(later.start - earlier.end >= 0.19 for earlier, later in pairwise(calls))
    assert world.widgets.get("ticking")["metadata"]["resourceVersion"] == version
    world.widgets.delete("ticking")


@pytest.mark.parametrize("plural", ["widgets", "plains"])
def test_conditions_follow_the_generation(world, cluster, plural):
    kind = getattr(world, plural)
    wait = [program("kubectl"), "--kubeconfig", cluster.kubeconfig, "--cache-dir", world.fleet.directory / "cache"]
    wait += ["-n", kind.namespace, "wait", "--for=condition=Ready", "--timeout=60s", f"{kind.id}/{plural}"]

    kind.create(plural, spec={"size": 2})
    subprocess.run(wait, check=True, capture_output=True)
    first = kind.get(plural)
    kind.patch(plural, spec={"size": 3})
    subprocess.run(wait, check=True, capture_output=True)
    second = kind.get(plural)
    assert condition(second, "Big")["message"] == "is 3"
    assert condition(second, "Big")["lastTransitionTime"] == condition(first, "Big")["lastTransitionTime"]
    assert condition(second, "Big").get("observedGeneration") == (2 if plural == "widgets" else None)
    assert condition(second, "Ready")["observedGeneration"] == second["metadata"]["generation"]

    kind.patch(plural, spec={"fail": True})
    ready = condition(kind.wait_for_state(plural, "Failed"), "Ready")
    assert (ready["status"], ready["reason"], ready["message"]) == ("False", "Failed", "keep: cannot be done")
    world.settle()
    assert len(world.fleet.calls("keep", plural)) == 3


def test_a_repeat_that_changes_nothing_writes_nothing_without_the_subresource(world):
    world.plains.create("still", spec={"every": 0.1})
    version = world.plains.wait_for_state("still")["metadata"]["resourceVersion"]
    world.fleet.wait_for_calls("keep", 5, "still")
    assert world.plains.get("still")["metadata"]["resourceVersion"] == version
    world.plains.delete("still")


def test_the_failure_hook_runs_once_and_may_patch(world):
    world.widgets.create("doomed", spec={"fail": True})
    assert world.widgets.wait_for_state("doomed", "Failed")["status"]["mourned"] is True
    world.settle()
    assert [(call["failed"], call["why"]) for call in world.fleet.calls("mourn", "doomed")] == [
        ("keep", "cannot be done")
    ]


def test_needs(world):
    world.gadgets.create("needy", spec={"needs": ["needed"]})
    world.gadgets.wait_for_state("needy", "Waiting")
    world.widgets.create("needed", spec={})
    world.gadgets.wait_for_state("needy")
    assert world.fleet.calls("guarded", "needy")[0].start > world.fleet.calls("keep", "needed")[0].end


def test_lock(world):
    world.gadgets.create("holder", spec={"lock": "one", "gate": "holder"})
    world.fleet.wait_for_calls("guarded", name="holder", finished=None)
    world.gadgets.create("waiter", spec={"lock": "one"})
    world.gadgets.wait_for_state("waiter", "Waiting")
    world.fleet.open("holder")
    world.gadgets.wait_for_state("waiter")
    assert world.fleet.calls("guarded", "waiter")[0].start > world.fleet.calls("guarded", "holder")[0].end


def test_a_retry_does_not_prune_what_a_finished_subhandler_applied(world):
    world.gadgets.create("parts", spec={"parts": ["quick", "slow"]})
    world.gadgets.wait_for_state("parts")
    assert world.maps.find("quick")
    world.gadgets.patch("parts", spec={"parts": ["quick"]})
    world.maps.wait_until_gone("slow")
    eventually(lambda: world.maps.get("quick"))
