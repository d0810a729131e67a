"""Our finalizer and annotations, among other controllers."""

from concurrent.futures import ThreadPoolExecutor

from support import consistently, eventually

CLEANS = """
    import oarlock
    from calllog import is_open, logged

    @oarlock.on.create(*$widgets, labels=$labels)
    @logged
    def make(spec, **_):
        if spec.get("stuck"):
            raise oarlock.TemporaryError("stuck", delay=600)

    @oarlock.on.delete(*$widgets, labels=$labels)
    @logged
    def clean(spec, **_):
        if spec.get("refuses") and not is_open("repaired"):
            raise oarlock.PermanentError("cannot")
"""


def test_only_our_finalizer_changes(crd, fleet, http_relay):
    widgets, ours = crd(), f"{fleet.name}.oarlock.dev/finalizer"
    fleet.write(CLEANS, widgets=widgets, labels=None)
    rivals = [[{"op": "add", "path": "/metadata/finalizers/-", "value": "example.dev/late"}]]

    def get_in_first(request):
        if request.method == "PATCH" and "finalizers" in str(request.body) and rivals:
            widgets.patch("a", rivals.pop())

    http_relay.before = get_in_first
    fleet.run(kubeconfig=http_relay.kubeconfig)
    widgets.create("a", spec={}, metadata={"finalizers": ["example.dev/early"]})
    widgets.wait_for_state("a", "Ready")
    assert widgets.finalizers("a") == ["example.dev/early", "example.dev/late", ours]

    rivals.append([{"op": "remove", "path": "/metadata/finalizers/0"}])
    widgets.delete("a")

    eventually(lambda: ours not in widgets.finalizers("a"))
    assert widgets.finalizers("a") == ["example.dev/late"]
    assert [request.status for request in http_relay.writes(widgets.plural)].count(409) == 2
    assert [call.handler for call in fleet.calls()] == ["make", "clean"]


def test_a_delete_that_races_our_finalizer_is_cleaned_up_too(crd, fleet, http_relay):
    widgets, seen = crd(), set()
    fleet.write(CLEANS, widgets=widgets, labels=None)
    with ThreadPoolExecutor(4) as pool:

        def delete_meanwhile(request):
            if request.method == "PATCH" and request.path not in seen:
                seen.add(request.path)
                pool.submit(widgets.delete, request.path.rpartition("/")[2])

        http_relay.before = delete_meanwhile
        fleet.run(kubeconfig=http_relay.kubeconfig)
        numbers = iter(range(10_000))

        def has_raced():
            widgets.create(f"w{next(numbers)}", spec={})
            return "deleted just as our finalizer was added" in fleet.log

        eventually(has_raced)
        eventually(lambda: not widgets.states())

    eventually(lambda: {call.uid for call in fleet.calls("make")} <= {call.uid for call in fleet.calls("clean")})
    cleaned = [call.uid for call in fleet.wait_for_calls("clean")]
    assert len(cleaned) == len(set(cleaned))


def test_a_failed_clean_up_keeps_the_finalizer_until_someone_acts(crd, fleet):
    widgets = crd()
    fleet.write(CLEANS, widgets=widgets, labels=None)
    fleet.run()
    for name in ("retried", "released"):
        widgets.create(name, spec={"refuses": True})
        widgets.wait_for_state(name, "Ready")
        widgets.delete(name)
        widgets.wait_for_state(name, "Failed")
        assert widgets.finalizers(name) == [f"{fleet.name}.oarlock.dev/finalizer"]

    fleet.cli("release", f"{widgets.id}/released", "-n", fleet.namespace, "--yes")
    widgets.wait_until_gone("released")
    fleet.open("repaired")
    fleet.cli("retry", f"{widgets.id}/retried", "-n", fleet.namespace)
    widgets.wait_until_gone("retried")

    assert sorted(call.name for call in fleet.calls("clean")) == ["released", "retried", "retried"]


def test_erased_progress_is_restored_ever_more_slowly(crd, fleet):
    widgets = crd()
    fleet.write(CLEANS, widgets=widgets, labels=None)
    fleet.run()
    widgets.create("a", spec={})
    widgets.wait_for_state("a", "Ready")
    erased = []

    def erase():
        if annotations := widgets.annotations("a"):
            widgets.patch("a", annotations=dict.fromkeys(annotations))
            erased.append(annotations)
        return len(erased) < 8

    consistently(erase, 4)
    fleet.wait_for_log("progress is being erased")
    widgets.wait_for_state("a", "Ready")
    assert len(fleet.calls("make")) == 1


def test_an_object_that_leaves_the_filter_is_tidied_once(crd, fleet, http_relay):
    widgets = crd()
    fleet.write(CLEANS, widgets=widgets, labels={"ours": "yes"})
    watcher = fleet.watcher()
    fleet.worker(kubeconfig=http_relay.kubeconfig)
    widgets.create("retrying", spec={"stuck": True}, labels={"ours": "yes"})
    widgets.create("unwatched", spec={}, labels={"ours": "yes"})
    widgets.create("foreign", spec={})
    eventually(lambda: widgets.states() == {"retrying": "Retrying", "unwatched": "Ready", "foreign": None})
    http_relay.requests.clear()

    widgets.patch("retrying", labels={"ours": None})
    eventually(lambda: widgets.finalizers("retrying") == [])
    watcher.terminate()
    widgets.patch("unwatched", labels={"ours": None})
    fleet.watcher()
    eventually(lambda: widgets.finalizers("unwatched") == [])

    consistently(lambda: len(http_relay.writes(widgets.plural)) == 2, 1)
    assert widgets.state("retrying") is None
    assert len(fleet.calls()) == 2


def test_an_object_that_leaves_the_servers_selector_is_not_taken_for_deleted(crd, fleet):
    widgets = crd()
    fleet.write(
        """
        import oarlock
        from calllog import logged

        @oarlock.on.create(*$widgets, labels={"ours": "yes"})
        @oarlock.on.update(*$widgets, labels={"ours": "yes"})
        @oarlock.on.event(*$widgets, labels={"ours": "yes"}, id="see")
        @logged("type", "reason")
        def handle(**_):
            pass
        """,
        widgets=widgets,
    )
    fleet.run()
    widgets.create("a", spec={"size": 1}, labels={"ours": "yes"})
    widgets.wait_for_state("a", "Ready")

    widgets.patch("a", labels={"ours": None}, spec={"size": 2})
    eventually(lambda: fleet.store.find(widgets.id, f"{fleet.namespace}/a") is None)
    widgets.patch("a", labels={"ours": "yes"})

    eventually(
        lambda: [call.values["reason"] for call in fleet.calls() if call.values["reason"]] == ["create", "update"]
    )
    assert "DELETED" not in [call.values["type"] for call in fleet.calls()]
