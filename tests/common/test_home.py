"""The checks of a process's cluster and the Leases, on real servers but without a fleet."""

import contextlib
import threading

import pytest

from oarlock.common.home.cluster import Home, WrongCluster
from oarlock.common.home.leases import overlap, places
from oarlock.common.home.tenancy import Tenancy
from oarlock.common.kube.credentials import Credentials
from oarlock.common.kube.fingerprint import LEVEL, NAMESPACE, difference, take_fingerprint
from oarlock.common.options import Options
from oarlock.common.queue.connection import connect
from oarlock.common.queue.home import Registration, read_fingerprint, register
from oarlock.common.queue.intake import Intake, Push, WatchStatus
from oarlock.common.queue.keys import Scope
from oarlock.common.queue.store import Store
from support import consistently, eventually, unique
from support.rights import grant


@pytest.fixture
def worker(name, cluster, redis_server):
    """Starts what a worker keeps of the Leases. Each database of the Redis is a fleet."""

    @contextlib.contextmanager
    def worker(db, *namespaces, kubeconfig=cluster.kubeconfig, **options):
        options = Options(name, f"{redis_server.url}/{db}", namespaces, **{"lease": 2, **options})
        home, credentials = Home(Store(name, connect(options.redis))), Credentials.load(str(kubeconfig))
        home.enter(credentials, threading.Event())
        tenancy = Tenancy(home, credentials, options)
        with tenancy.kept():
            eventually(lambda: tenancy.standing.state != "unknown")
            yield tenancy

    return worker


@pytest.fixture
def lease(kube, namespace, name):
    return lambda: kube.kind("coordination.k8s.io/v1", "Lease", namespace).get(f"{name}.oarlock.dev")


def test_the_surest_common_part_of_two_fingerprints_decides():
    assert difference({NAMESPACE: "a", LEVEL: "x"}, {NAMESPACE: "a", LEVEL: "y"}) is None
    assert difference({NAMESPACE: "a", LEVEL: "x"}, {NAMESPACE: "b", LEVEL: "x"}) == NAMESPACE
    assert difference({NAMESPACE: "a", LEVEL: "x"}, {LEVEL: "y"}) == LEVEL
    assert difference({NAMESPACE: "a"}, {LEVEL: "y"}) is None


def test_a_user_with_no_rights_sees_a_part_of_the_fingerprint(cluster, kube):
    level = kube.kind("flowcontrol.apiserver.k8s.io/v1", "PriorityLevelConfiguration").get(LEVEL)["metadata"]["uid"]
    whole, _ = take_fingerprint(Credentials.load(str(cluster.kubeconfig)))
    part, _ = take_fingerprint(Credentials.load(str(cluster.kubeconfig_for(user=unique("user")))))
    assert part == {LEVEL: level}
    assert whole == part | {NAMESPACE: kube.kind("v1", "Namespace").get(NAMESPACE)["metadata"]["uid"]}


def test_a_known_object_overrules_a_priority_level_that_was_made_again(cluster, kube, namespace, name, redis_url):
    store, maps, user = Store(name, connect(redis_url)), kube.kind("v1", "ConfigMap", namespace), unique("user")
    grant(kube, user, maps)
    credentials, uid = Credentials.load(str(cluster.kubeconfig_for(user=user))), maps.create("a")["metadata"]["uid"]
    register(store, Registration(), '{"exempt":"earlier"}')
    intake = Intake(store, 60)
    intake.lead()

    def enter_knowing(uid):
        intake.push(Scope("configmaps", namespace), [Push(uid, f"{namespace}/a", "1", "any", b"{}")])
        Home(store).enter(credentials, threading.Event())

    with pytest.raises(WrongCluster):
        enter_knowing("another")
    enter_knowing(uid)
    assert read_fingerprint(store) == take_fingerprint(credentials)[0]


def test_a_process_waits_while_an_earlier_release_watches_other_objects(cluster, kube, namespace, name, redis_url):
    store, credentials = Store(name, connect(redis_url)), Credentials.load(str(cluster.kubeconfig))
    uid = kube.kind("v1", "ConfigMap", namespace).create("a")["metadata"]["uid"]
    intake = Intake(store, 60)
    intake.lead()
    intake.report([WatchStatus("configmaps", namespace, "watching", 0)], {})
    for pushed, entered in (("another", False), (uid, True)):
        intake.push(Scope("configmaps", namespace), [Push(pushed, f"{namespace}/a", "1", "any", b"{}")])
        Home(store).try_to_enter(credentials)
        assert bool(read_fingerprint(store)) == entered


def test_a_running_process_enters_no_epoch_that_another_cluster_has_taken(cluster, name, redis_server):
    store = Store(name, connect(redis_server.url))
    home = Home(store)
    home.enter(Credentials.load(str(cluster.kubeconfig)), threading.Event())
    store.redis.flushall()
    register(store, Registration(), '{"kube-system":"another"}')
    with pytest.raises(WrongCluster):
        Intake(home.store, 60).lead()
    assert not store.redis.exists(store.keys.epoch)


@pytest.mark.parametrize(
    ("ours", "theirs", "shared"),
    [([], ["a"], True), (["a"], ["b"], False), (["a-1"], ["a-*"], True), (["a-*"], ["b-*"], False)],
)
def test_which_namespaces_overlap(ours, theirs, shared):
    assert overlap(ours, theirs) == overlap(theirs, ours) == shared


def test_only_fleets_that_share_a_namespace_wait_for_each_other(worker, kube, namespace, name):
    second = kube.namespace()
    assert places(name, ["a-*"]) != places(name, ["b-*"])
    with worker(0, namespace) as one, worker(1, second, "absent") as disjoint, worker(2, "none-*") as globbed:
        assert [each.standing.state for each in (one, disjoint, globbed)] == ["held"] * 3
        assert not disjoint.standing.reason
        with worker(3, namespace, "default") as some, worker(4) as all, worker(5, shared_name=True) as sharing:
            assert (some.standing.state, all.standing.state, sharing.may_work) == ("waiting", "waiting", True)


def test_the_last_worker_gives_the_lease_up(worker, namespace, lease):
    with worker(0, namespace, lease=60):
        held = lease()
        with worker(0, namespace, lease=60) as second:
            assert second.may_work
        assert lease() == held  # not even renewed
    assert not lease()["spec"].get("holderIdentity")


def test_the_lease_and_the_pause_outlast_redis(worker, namespace, name, redis_server, lease):
    store = Store(name, connect(redis_server.url))
    with worker(0, namespace) as tenancy:
        holder = lease()["spec"]["holderIdentity"]
        store.set_paused(True)
        eventually(lambda: "oarlock.dev/paused-at" in lease()["metadata"]["annotations"])
        redis_server.restart()
        before = lease()
        eventually(lambda: lease() != before and store.is_paused())
        assert tenancy.may_work and lease()["spec"]["holderIdentity"] == holder
    redis_server.restart()
    with worker(0, namespace):
        assert store.is_paused()
        store.set_paused(False)
    redis_server.restart()
    with worker(0, namespace):
        assert not store.is_paused()


def test_an_outage_of_the_api_server_moves_no_lease(worker, namespace, http_relay):
    with (
        worker(0, namespace, kubeconfig=http_relay.kubeconfig) as first,
        worker(1, namespace, kubeconfig=http_relay.kubeconfig) as second,
    ):
        outage = http_relay.fail(503, times=float("inf"))
        consistently(lambda: first.may_work and not second.may_work, 4)
        outage.times = 0
        consistently(lambda: first.may_work and not second.may_work, 2)
