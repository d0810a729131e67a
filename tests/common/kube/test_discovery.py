import pytest

from oarlock.common.errors import UsageError
from oarlock.common.kube.discovery import Discovery
from oarlock.common.kube.errors import Unreachable
from oarlock.common.selectors import EVERYTHING, Selector
from support import eventually, unique

GROUP = "discovery.example.dev"


@pytest.fixture(scope="module", autouse=True)
def kinds(kube):
    kube.crd("gizmos", group=GROUP, versions=("v1", "v1beta1"), short_names=["gz"], categories=["toys"])
    kube.crd("doodads", group=GROUP, versions=("v1alpha1",), namespaced=False, status=False, categories=["toys"])


@pytest.mark.parametrize(
    ("positionals", "keywords", "expected"),
    [
        ((GROUP, "v1beta1", "gizmos"), {}, [f"gizmos.v1beta1.{GROUP}"]),
        ((f"{GROUP}/v1", "gizmos"), {}, [f"gizmos.v1.{GROUP}"]),
        ((GROUP, "gizmo"), {}, [f"gizmos.v1.{GROUP}"]),
        ((f"gizmo.{GROUP}",), {}, [f"gizmos.v1.{GROUP}"]),
        (("Gizmo",), {}, [f"gizmos.v1.{GROUP}"]),
        (("gz",), {}, [f"gizmos.v1.{GROUP}"]),
        ((), {"kind": "Doodad"}, [f"doodads.v1alpha1.{GROUP}"]),
        ((), {"category": "toys"}, [f"doodads.v1alpha1.{GROUP}", f"gizmos.v1.{GROUP}"]),
        ((GROUP, "v1", EVERYTHING), {}, [f"gizmos.v1.{GROUP}"]),
        ((lambda resource: resource.singular == "doodad",), {}, [f"doodads.v1alpha1.{GROUP}"]),
        (("v1", "pods"), {}, ["pods.v1"]),
        (("events",), {}, ["events.v1"]),
        (("deploy",), {}, ["deployments.v1.apps"]),
        (("absent.example.dev", "things"), {}, []),
    ],
)
def test_selector_forms(api, positionals, keywords, expected):
    assert sorted(map(repr, Discovery(api).resolve(Selector.parse(*positionals, **keywords)))) == expected


def test_what_is_learnt_about_a_kind(api):
    gizmos, doodads = Discovery(api).find((GROUP, "gizmos")), Discovery(api).for_manifest(f"{GROUP}/v1alpha1", "Doodad")
    assert (gizmos.kind, gizmos.namespaced, gizmos.subresources) == ("Gizmo", True, {"status"})
    assert (doodads.plural, doodads.namespaced, doodads.subresources) == ("doodads", False, set())
    assert "watch" in gizmos.verbs


def test_only_the_named_group_is_asked_about_and_only_once(connect, http_relay):
    discovery = Discovery(connect(http_relay.kubeconfig))
    discovery.find(("apps", "deployments"))
    discovery.find(("apps", "daemonsets"))
    assert [request.path for request in http_relay.requests] == ["/apis", "/apis/apps/v1"]


def test_a_new_kind_is_found(api, crd):
    discovery, group = Discovery(api), f"{unique('g')}.example.dev"
    assert discovery.resolve(Selector.parse(group, "widgets")) == []
    crd(group=group)
    eventually(lambda: group in str(api.request("GET", "/apis")))
    assert discovery.find((group, "widgets")).kind == "Widget"


def test_misses_and_ambiguities_name_the_cure(api, crd):
    groups = sorted(crd("twins").group for _ in range(2))
    eventually(lambda: all(group in str(api.request("GET", "/apis")) for group in groups))
    with pytest.raises(UsageError, match=f"{groups[0]}.*{groups[1]}"):
        Discovery(api).find("twins")
    with pytest.raises(UsageError, match="no kind nothings"):
        Discovery(api).find("nothings")
    with pytest.raises(UsageError, match=r"Use deployments\.v1\.apps"):
        Discovery(api).for_manifest("apps/v1beta1", "Deployment")


def test_a_broken_group_hides_no_other_and_keeps_its_known_kinds(connect, http_relay, caplog):
    knowing, new = Discovery(connect(http_relay.kubeconfig)), Discovery(connect(http_relay.kubeconfig))
    knowing.find("deployments")
    knowing.refresh()
    http_relay.fail(503, times=100, when=lambda request: request.path == "/apis/apps/v1")
    assert new.find("Gizmo").group == GROUP
    assert new.resolve(Selector.parse("deployments")) == []
    assert knowing.find("deployments").group == "apps"
    assert "apps/v1 cannot be discovered" in caplog.text


def test_an_outage_does_not_pass_for_a_missing_kind(connect, relay, cluster):
    link = relay(cluster)
    discovery = Discovery(connect(link.kubeconfig))
    discovery.find(("apps", "deployments"))
    link.refuse()
    with pytest.raises(Unreachable):
        discovery.resolve(Selector.parse("batch", "jobs"))
