"""What other handlers have, in jobs, on one fleet that all these tests share."""

import itertools
from types import SimpleNamespace

import pytest

from support import Fleet, eventually, overlaps, unique

HANDLERS = """
    import os, time
    import oarlock
    from calllog import logged, record

    @oarlock.on.create(*$bombs, queue="slow")
    def explode(**_):
        os._exit(3)

    def needs(name, **_):
        return [] if name == "base" else [oarlock.Ref($widgets, "base")]

    @oarlock.on.create(*$widgets, queue="slow", lock="zone", needs=needs)
    @logged
    def make(**_):
        time.sleep(0.5)

    @oarlock.index(*$gadgets)
    def sizes(name, spec, **_):
        return {name: spec["size"]}

    @oarlock.reconcile(*$gadgets, queue="slow")
    @logged
    def level(name, sizes, **_):
        record("indexed", sizes=list(sizes[name]))

    @oarlock.timer(*$gadgets, interval=0.2, queue="slow")
    @logged
    def tick(**_):
        pass
"""


@pytest.fixture(scope="module")
def world(tmp_path_factory, cluster, kube, redis_url):
    namespace = kube.namespace()
    kinds = {plural: kube.crd(plural, namespace=namespace) for plural in ("bombs", "widgets", "gadgets")}
    where = {"kubeconfig": cluster.kubeconfig, "redis_url": redis_url, "namespace": namespace}
    with Fleet(tmp_path_factory.mktemp("jobs"), name=unique("op"), **where) as fleet:
        fleet.write(HANDLERS, **kinds)
        fleet.run(processes=2)
        yield SimpleNamespace(fleet=fleet, **kinds)


def test_an_object_that_kills_its_jobs_is_slowed(world):
    world.bombs.create("bomb")
    assert "its process died" in repr(world.bombs.wait_for_state("bomb", "Retrying"))
    world.bombs.delete("bomb")


def test_needs_and_lock(world):
    fleet, widgets = world.fleet, world.widgets
    for name in "abc":
        widgets.create(name)
        widgets.wait_for_state(name, "Waiting")
    widgets.create("base")
    eventually(lambda: set(widgets.states().values()) == {"Ready"})

    calls = fleet.calls("make")
    assert (calls[0].name, len(calls)) == ("base", 4)
    assert all(earlier.end <= later.start for earlier, later in itertools.pairwise(calls))
    assert "waiting for the lock zone" in fleet.log


def test_reconcilers_timers_and_indices(world):
    fleet, gadgets = world.fleet, world.gadgets
    gadgets.create("gadget", spec={"size": 1})
    fleet.wait_for_calls("tick", 3)
    gadgets.patch("gadget", spec={"size": 2})
    fleet.wait_for_calls("level", 2)
    fleet.wait_for_calls("tick", len(fleet.calls("tick")) + 2)
    assert [call["sizes"] for call in fleet.calls("indexed")] == [[1], [2]]
    assert not overlaps(fleet.calls(name="gadget"))
    gadgets.delete("gadget")
