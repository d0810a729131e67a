import pytest

from oarlock import EVERYTHING, Resource
from oarlock.common.errors import UsageError
from oarlock.common.selectors import Selector

PODS = Resource("", "v1", "pods", "Pod", "pod", frozenset({"po"}), frozenset({"all"}))
METRICS = Resource("metrics.k8s.io", "v1beta1", "pods", "PodMetrics")
EVENTS = Resource("", "v1", "events", "Event", "event")
NEW_EVENTS = Resource("events.k8s.io", "v1", "events", "Event", "event")
RECORDS = Resource("example.dev", "v2", "records", "Record", "record", frozenset({"rec"}), frozenset({"all"}))
OLD_RECORDS = Resource("example.dev", "v1", "records", "Record", "record", preferred=False)
ALL = [PODS, METRICS, EVENTS, NEW_EVENTS, RECORDS, OLD_RECORDS]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        *[(name, [RECORDS]) for name in ("records", "record", "Record", "rec", "record.example.dev")],
        ("records.v1.example.dev", [OLD_RECORDS]),
        (("example.dev/v1", "records"), [OLD_RECORDS]),
        (("example.dev", "v1", "records"), [OLD_RECORDS]),
        (("example.dev", "record"), [RECORDS]),
        *[(pods, [PODS]) for pods in ("pods", "pods.v1", ("v1", "pods"), ("", "v1", "pods"), ("", "pods"))],
        ("pods.metrics.k8s.io", [METRICS]),
        ("events", [EVENTS]),
        ("nothings", []),
        (EVERYTHING, [PODS, METRICS, RECORDS]),
        (("example.dev", "v1", EVERYTHING), [OLD_RECORDS]),
        (lambda resource: resource.version == "v1", [PODS, OLD_RECORDS]),
    ],
)
def test_positional_forms(given, expected):
    assert Selector.of(given).select(ALL) == expected


def test_keywords():
    assert Selector.parse(kind="Pod").select(ALL) == [PODS]
    assert Selector.parse(plural="pod").select(ALL) == []
    assert Selector.parse(category="all").select(ALL) == [PODS, RECORDS]
    assert Selector.parse("records", version="v1").select(ALL) == [OLD_RECORDS]


def test_spellings_of_one_selector_are_equal():
    forms = {Selector.of(form) for form in ("a.v1.b.c", ("b.c/v1", "a"), ("b.c", "v1", "a"))}
    assert [str(form) for form in forms] == ["a.v1.b.c"]


def test_ambiguity_names_the_candidates():
    with pytest.raises(UsageError, match=r"records\.example\.dev, records\.other\.dev"):
        Selector.parse("records").select([*ALL, Resource("other.dev", "v1", "records")])


@pytest.mark.parametrize("given", [(), ("",), (5,), ("a", "b", "c", "d"), ("apps/v1/deployments",), (("a", "b"),)])
def test_what_names_no_resource_is_refused(given):
    with pytest.raises(UsageError):
        Selector.parse(*given)
