"""One daemon's life, on one fleet that all these tests share."""

import time

import pytest

from oarlock.common.queue.keys import object_key
from support import Fleet, consistently, eventually, unique

HANDLERS = """
    import asyncio, time
    import oarlock
    from calllog import logged, record, wait_for

    def case(name, **options):
        return oarlock.daemon(*$widgets, labels={"case": name}, **options)

    def reasons(stopped):
        return sorted(reason.name for reason in stopped.reason)

    @oarlock.on.create(*$widgets)
    def make(memo, **_):
        memo.made = True

    @case("sync")
    @logged
    def plain(stopped, spec, memo, patch, **_):
        child = {"metadata": {"name": "child"}}
        oarlock.adopt(child)
        while not stopped.wait(0.05) and not (spec["size"] == 2 and memo.get("made")):
            pass
        record("saw", owner=child["metadata"]["ownerReferences"][0]["name"])
        stopped.wait()
        record("stopping", reasons=reasons(stopped))
        wait_for("sync")

    @case("async")
    @logged
    async def asynchronous(stopped, spec, memo, patch, **_):
        child = {"metadata": {"name": "child"}}
        oarlock.adopt(child)
        while not await stopped.wait(0.05) and not (spec["size"] == 2 and memo.get("made")):
            pass
        record("saw", owner=child["metadata"]["ownerReferences"][0]["name"])
        await stopped.wait()
        record("stopping", reasons=reasons(stopped))
        await asyncio.to_thread(wait_for, "async")

    @case("result", initial_delay=lambda spec, **_: spec["delay"])
    @logged
    def once(patch, **_):
        patch.metadata.labels["touched"] = "yes"
        patch.fns.append(lambda body: body["spec"].update(edited=True))
        return {"answer": 42}

    @case("retry", backoff=0.2)
    @logged
    async def flaky(retry, stopped, patch, **_):
        patch.status["retry"] = retry
        if retry == 0:
            raise ValueError("first")
        if retry == 1:
            raise oarlock.TemporaryError("second", delay=600)
        await stopped.wait()

    @case("recover", backoff=0.2)
    @logged
    def recovering(retry, stopped, **_):
        if retry == 0:
            raise ValueError("first")
        stopped.wait()

    @case("permanent")
    @logged
    def hopeless(**_):
        raise oarlock.PermanentError("never")

    @case("quoting")
    def quoting(**_):
        raise ValueError(oarlock.get("secrets", "quoted")["data"]["key"])

    @case("unwritable", retries=1)
    def unwritable(**_):
        return object()

    @case("cancel", cancellation_backoff=0.5, cancellation_timeout=60)
    @logged
    async def deaf(stopped, **_):
        await stopped.wait()
        record("signalled")
        try:
            await asyncio.sleep(600)
        finally:
            record("cancelled", reasons=reasons(stopped))

    @case("abandon", cancellation_timeout=1.5, cancellation_polling=0.2)
    @logged
    def stubborn(**_):
        time.sleep(600)

    @oarlock.on.create(*$widgets, labels={"case": "relabel"})
    def relabel(patch, **_):
        patch.metadata.labels["case"] = "filter"

    @oarlock.on.update(*$widgets, labels={"case": "filter"}, field="spec.size")
    def unlabel(patch, **_):
        patch.metadata.labels["case"] = None

    @case("filter")
    @logged
    def filtered(stopped, patch, **_):
        stopped.wait()
        return reasons(stopped)
"""


@pytest.fixture(scope="module")
def widgets(kube):
    return kube.crd(namespace=kube.namespace())


@pytest.fixture(scope="module")
def fleet(widgets, cluster, redis_url, tmp_path_factory):
    where = {"kubeconfig": cluster.kubeconfig, "redis_url": redis_url, "namespace": widgets.namespace}
    with Fleet(tmp_path_factory.mktemp("daemons"), name=unique("op"), **where) as fleet:
        fleet.write(HANDLERS, widgets=widgets)
        fleet.run(threads=1)  # so a daemon that held the thread would stop everything
        yield fleet


@pytest.fixture
def create(widgets, fleet):
    return lambda case, **spec: widgets.create(case, labels={"case": case}, spec={"size": 1, **spec})


@pytest.mark.parametrize("case", ["sync", "async"])
def test_it_sees_the_live_body_and_holds_its_object_until_it_ends(case, create, widgets, fleet):
    create(case)
    widgets.wait_for_state(case, "Ready")
    widgets.patch(case, spec={"size": 2})
    assert fleet.wait_for_calls("saw", name=case)[0]["owner"] == case

    widgets.delete(case)
    assert fleet.wait_for_calls("stopping", name=case)[0]["reasons"] == ["DAEMON_SIGNALLED", "RESOURCE_DELETED"]
    consistently(lambda: widgets.find(case), 0.5)
    fleet.open(case)
    widgets.wait_until_gone(case)
    assert len(fleet.calls("saw", case)) == 1
    eventually(lambda: fleet.store.find(f"{widgets.plural}.{widgets.group}", f"{widgets.namespace}/{case}") is None)


def test_one_that_returns_is_written_and_not_restarted(create, widgets, fleet):
    before = time.time()
    create("result", delay=1)
    eventually(lambda: widgets.get("result")["spec"]["edited"])
    assert widgets.status("result") == {"once": {"answer": 42}}
    assert widgets.get("result")["metadata"]["labels"]["touched"] == "yes"
    widgets.patch("result", spec={"delay": 0})
    consistently(lambda: len(fleet.calls("once", finished=None)) == 1, 1)
    assert fleet.calls("once")[0].start >= before + 1
    widgets.delete("result")
    widgets.wait_until_gone("result")


def test_failures_show_on_the_object_and_deletion_cuts_the_back_off_short(create, widgets, fleet):
    create("retry")
    eventually(lambda: "second" in str(widgets.annotations("retry")))
    assert (widgets.state("retry"), widgets.status("retry")) == ("Retrying", {"retry": 1})
    widgets.delete("retry")
    widgets.wait_until_gone("retry")
    assert [call.retry for call in fleet.calls("flaky", finished=None)] == [0, 1]


def test_a_try_that_lasts_takes_the_failure_off_the_object(create, widgets, fleet):
    create("recover")
    widgets.wait_for_state("recover", "Retrying")
    widgets.wait_for_state("recover", "Ready")
    assert [(call.retry, bool(call.end)) for call in fleet.calls("recovering", finished=None)] == [
        (0, True),
        (1, False),
    ]


def test_a_permanent_failure_waits_for_a_retry(create, widgets, fleet):
    key = object_key(f"{widgets.plural}.{widgets.group}", create("permanent")["metadata"]["uid"])
    widgets.wait_for_state("permanent", "Failed")
    widgets.patch("permanent", spec={"size": 2})
    consistently(lambda: len(fleet.calls("hopeless")) == 1, 1)
    fleet.store.wake([key], mark="retry")
    fleet.wait_for_calls("hopeless", 2)
    widgets.wait_for_state("permanent", "Failed")
    consistently(lambda: [call.retry for call in fleet.calls("hopeless")] == [0, 0], 0.5)


def test_an_error_that_quotes_a_secret_is_scrubbed(create, widgets, fleet, kube):
    secret = kube.kind("v1", "Secret", widgets.namespace).create("quoted", stringData={"key": "open sesame"})
    create("quoting")
    shown = repr(widgets.wait_for_state("quoting", "Retrying"))
    fleet.wait_for_log("Daemon 'quoting' failed")
    assert "[withheld]" in shown
    assert secret["data"]["key"] not in shown + fleet.log
    widgets.delete("quoting")


def test_a_result_that_is_not_json_is_a_failure(create, widgets):
    create("unwritable")
    widgets.wait_for_state("unwritable", "Failed")
    assert "the result" in str(widgets.annotations("unwritable"))


def test_it_is_cancelled_after_the_backoff(create, widgets, fleet):
    create("cancel")
    fleet.wait_for_calls("deaf", finished=False)
    before = time.time()
    widgets.delete("cancel")
    widgets.wait_until_gone("cancel")
    (cancelled,) = fleet.calls("cancelled")
    assert cancelled["reasons"] == ["DAEMON_CANCELLED", "DAEMON_SIGNALLED", "RESOURCE_DELETED"]
    assert cancelled.start >= before + 0.5


def test_it_is_abandoned_aloud_after_the_timeout(create, widgets, fleet):
    create("abandon")
    fleet.wait_for_calls("stubborn", finished=False)
    widgets.delete("abandon")
    widgets.wait_until_gone("abandon")
    assert "Daemon 'stubborn' is abandoned" in fleet.log
    assert "Daemon 'stubborn' still runs" in fleet.log
    assert "is replaced" not in fleet.log


def test_it_follows_its_filters(create, widgets, fleet):
    create("filter")
    fleet.wait_for_calls("filtered", finished=False)
    assert widgets.finalizers("filter")
    widgets.patch("filter", labels={"case": None})
    eventually(lambda: not widgets.finalizers("filter"))
    assert widgets.status("filter") == {"filtered": ["DAEMON_SIGNALLED", "FILTERS_MISMATCH"]}
    widgets.patch("filter", labels={"case": "filter"})
    fleet.wait_for_calls("filtered", 2, finished=None)


def test_a_change_that_comes_with_the_reply_to_a_write_starts_and_stops_it(create, widgets, fleet):
    create("relabel")
    fleet.wait_for_calls("filtered", name="relabel", finished=False)
    widgets.patch("relabel", spec={"size": 2})
    fleet.wait_for_calls("filtered", name="relabel")
