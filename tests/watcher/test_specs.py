from itertools import combinations

from hypothesis import given
from hypothesis import strategies as st

from oarlock.common.kube.namespaces import matches
from oarlock.common.plan import Plan, PlannedKind
from oarlock.watcher.specs import globbed_kinds, overlap, wanted_streams

NAMESPACES = ["a", "app-1", "app-2"]


def plan(*namespaces, version="v1", namespaced=True, affinity="none", **options):
    return Plan((PlannedKind("", version, "things", "Thing", namespaced, **options),), namespaces, affinity)


def only(*plans):
    (spec,) = wanted_streams(plans, NAMESPACES)
    return spec


@given(st.lists(st.lists(st.sampled_from(["a", "app-1", "app-*", "!a", "*"]), max_size=3), min_size=1, max_size=3))
def test_each_wanted_namespace_has_exactly_one_stream(patterns):
    specs = wanted_streams([plan(*some) for some in patterns], NAMESPACES)
    assert not any(overlap(one.scope, other.scope) for one, other in combinations(specs, 2))
    for namespace in NAMESPACES:
        covered = any(spec.namespace in ("", namespace) for spec in specs)
        assert covered == any(matches(some, namespace) for some in patterns)


def test_namespaces_are_listed_only_when_a_glob_decides():
    assert globbed_kinds([plan("a"), plan("app-*")]) == {"things"}
    assert globbed_kinds([plan("a", "b")]) == set()
    assert globbed_kinds([plan(), plan("app-*")]) == set()
    assert globbed_kinds([plan("app-*", namespaced=False)]) == set()


def test_a_cluster_scoped_kind_ignores_namespaces():
    assert only(plan("a", "app-*", namespaced=False)).namespace == ""


def test_a_selector_must_be_shared():
    assert only(plan(selector="a=b"), plan(selector="a=b")).selector == "a=b"
    assert only(plan(selector="a=c"), plan(selector="a=b")).selector == ""


def test_the_newest_plan_decides_version_and_affinity_and_any_may_ask_for_the_rest():
    spec = only(plan(daemons=True, indexed=True), plan(version="v2", affinity="single"))
    assert (spec.resource.version, str(spec.affinity), spec.daemons, spec.indexed) == ("v2", "single", True, True)
