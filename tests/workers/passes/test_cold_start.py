"""A start with an empty Redis, on a cluster that has converged."""

from support import eventually


def test_children_are_left_as_they_are_and_can_still_be_pruned(crd, fleet, kube, namespace, redis_server):
    widgets, maps = crd(), kube.kind("v1", "ConfigMap", namespace)
    fleet.write(
        """
        import oarlock
        from calllog import logged

        @oarlock.reconcile(*$widgets, owns=["configmaps"], prune=True)
        @logged
        def keep(spec, **_):
            for number in range(spec["count"]):
                oarlock.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": f"child-{number}"}})
        """,
        widgets=widgets,
    )
    widgets.create("a", spec={"count": 30})
    first = fleet.run()
    widgets.wait_for_state("a")
    assert first.terminate() == 0
    children, before = maps.list(), len(fleet.calls("keep"))

    fleet.redis_url = redis_server.url
    fleet.run()
    store = fleet.store
    eventually(lambda: all(b"linked" in store.notes(f"configmaps/{child['metadata']['uid']}") for child in children))
    calls = fleet.wait_for_calls("keep", before + 1)
    assert len(calls) - before < 10
    assert maps.list() == children

    widgets.patch("a", spec={"count": 1})
    eventually(lambda: maps.list() == children[:1])
