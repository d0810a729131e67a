"""`observe=True`, as a user who may only read."""

from support.rights import grant


def test_updates_are_seen_with_no_right_to_write(crd, fleet, cluster, kube, name):
    widgets = crd()
    grant(kube, name, widgets, ("get", "list", "watch"))
    fleet.write(
        """
        import oarlock
        from calllog import logged

        @oarlock.on.create(*$widgets, observe=True)
        @logged
        def found(**_): ...

        @oarlock.on.update(*$widgets, field="spec.size", observe=True)
        @logged("old", "new")
        def resized(**_): ...
        """,
        widgets=widgets,
    )
    widgets.create("a", spec={"size": 1})
    kubeconfig = cluster.kubeconfig_for(user=name)
    first = fleet.run(kubeconfig=kubeconfig)
    fleet.wait_for_calls("found")
    widgets.patch("a", spec={"size": 2})
    fleet.wait_for_calls("resized")
    assert first.terminate() == 0

    last = widgets.patch("a", spec={"size": 3})
    fleet.run(kubeconfig=kubeconfig)
    assert [(call["old"], call["new"]) for call in fleet.wait_for_calls("resized", 2)] == [(1, 2), (2, 3)]
    assert len(fleet.calls("found")) == 1
    assert widgets.get("a") == last
    assert all("Going on without the Lease" in line for line in fleet.log.splitlines() if "Forbidden" in line)
