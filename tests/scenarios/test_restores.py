"""etcd is restored from a snapshot under a running operator."""

import pytest

from oarlock.sandbox.cluster import Cluster
from support import Fleet, Kube, eventually
from support.etcd import Snapshot

OPERATOR = """
    import oarlock
    from calllog import logged, record

    @oarlock.index(*$widgets)
    def sizes(name, spec, **_):
        return {name: spec["size"]}

    @oarlock.on.create(*$widgets)
    @logged
    def make(**_):
        pass

    @oarlock.on.update(*$widgets)
    def change(old, new, **_):
        record("change", sizes=[old["spec"]["size"], new["spec"]["size"]])

    @oarlock.on.delete(*$widgets)
    @logged
    def erase(**_):
        pass

    @oarlock.timer(*$widgets, interval=0.3, labels={"reads": "yes"})
    def read(sizes, **_):
        listed = {body["metadata"]["name"]: body["spec"]["size"] for body in oarlock.list($widgets)}
        record("read", listed=listed, indexed={name: next(iter(values)) for name, values in sizes.items()})
"""


@pytest.mark.external
@pytest.mark.timeout(300)
def test_handlers_reads_and_indices_follow_a_restored_cluster(tmp_path, name, redis_url):
    with Cluster() as cluster:
        kube = Kube(cluster)
        widgets = kube.crd(namespace="default")
        with Fleet(tmp_path, name=name, kubeconfig=cluster.kubeconfig, redis_url=redis_url) as fleet:

            def reads(sizes):
                eventually(lambda: fleet.calls("read")[-1].values == {"listed": sizes, "indexed": sizes})

            fleet.write(OPERATOR, widgets=widgets)
            fleet.run(lease=3)
            widgets.create("reader", spec={"size": 0}, labels={"reads": "yes"})
            widgets.create("edited", spec={"size": 1})
            widgets.create("deleted", spec={"size": 1})
            eventually(lambda: set(widgets.states().values()) == {"Ready"})
            snapshot = Snapshot(cluster)

            widgets.patch("edited", spec={"size": 2})
            widgets.delete("deleted")
            widgets.create("later", spec={"size": 3})
            reads({"reader": 0, "edited": 2, "later": 3})
            fleet.wait_for_calls("change")
            eventually(lambda: set(widgets.states().values()) == {"Ready"})
            snapshot.restore(bump=True)

            reads({"reader": 0, "edited": 1, "deleted": 1})
            assert [call["sizes"] for call in fleet.wait_for_calls("change", 2)] == [[1, 2], [2, 1]]
            widgets.delete("deleted")
            widgets.wait_until_gone("deleted")
            assert (len(fleet.calls("erase", "deleted")), len(fleet.calls("make"))) == (2, 4)
