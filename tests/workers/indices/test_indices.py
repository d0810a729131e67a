"""Indices, as the handlers of real fleets see them."""

import base64

from hypothesis import given
from hypothesis import strategies as st

import oarlock
from oarlock.workers.program.tables import Indices, Table
from support import consistently, eventually, unique
from support.rights import grant

HANDLERS = """
    import asyncio
    import oarlock
    from calllog import record

    @oarlock.index(*$gadgets)
    async def by_team(name, spec, **_):
        await asyncio.sleep(0.005)
        return {(spec["team"], "key"): name}

    def shown(index):
        return {key[0]: sorted(names) for key, names in index.items()}

    @oarlock.on.startup()
    def begin(by_team, **_):
        record("startup", size=len(by_team))

    @oarlock.on.create(*$widgets)
    def look(by_team, name, **_):
        record("look", name=name, index=shown(by_team))
"""


def look(fleet, widgets):
    """What a handler sees now."""
    name = unique("probe")
    widgets.create(name, spec={})
    return fleet.wait_for_calls("look", name=name)[0]["index"]


@given(st.lists(st.tuples(st.sampled_from("abc"), st.dictionaries(st.sampled_from([1, "k", (1, 2)]), st.integers()))))
def test_a_table_holds_what_each_object_gave_last(steps):
    table = Table()
    for owner, result in steps:
        table.put(owner, result)
    results = dict(steps).values()
    expected = {key: sorted(each[key] for each in results if key in each) for result in results for key in result}
    assert {key: sorted(values) for key, values in table.view.items()} == expected


def test_an_index_may_change_while_it_is_iterated():
    table = Table()
    table.put("a", {"x": 1, "y": 2})
    seen = []
    for key, values in table.view.items():
        table.remove("a")
        seen.append((key, list(values)))
    assert (seen, len(table.view)) == ([("x", [1]), ("y", [2])], 0)


def test_an_index_that_an_argument_hides_is_said_to_be(caplog):
    registry = oarlock.Registry()
    oarlock.index("pods", id="labels", registry=registry)(lambda **_: None)
    Indices(registry)
    assert "No handler gets the index 'labels'" in caplog.text


def test_a_job_has_them_for_every_namespace_that_a_glob_takes_in(crd, kube, namespace, fleet):
    widgets, gadgets, second = crd(), crd("gadgets"), kube.namespace()
    for name, place in {"a": namespace, "b": second, "c": kube.namespace()}.items():
        gadgets.within(place).create(name, spec={"team": "red"})
    fleet.write(HANDLERS, widgets=widgets, gadgets=gadgets)
    fleet.run(queue="slow", namespace=[namespace, f"{second}*"])
    assert look(fleet, widgets) == {"red": ["a", "b"]}


def test_complete_in_every_process_before_its_first_handler(crd, kube, fleet, spread):
    widgets, gadgets = crd(), crd("gadgets")
    names = sorted(f"g{number}" for number in range(60))
    for name in names:
        gadgets.create(name, spec={"team": "red"})
    gadgets.within(kube.namespace()).create("elsewhere", spec={"team": "red"})
    for number in range(20):
        widgets.create(f"w{number}", spec={})
    fleet.write(HANDLERS, widgets=widgets, gadgets=gadgets)
    fleet.run(processes=2, threads=1, affinity="object")
    spread(fleet, 2)
    for number in range(20):
        widgets.create(f"x{number}", spec={})
    calls = fleet.wait_for_calls("look", 40)
    assert all(call["index"] == {"red": names} for call in calls)
    assert len({call.pid for call in calls}) == 2
    assert [call["size"] for call in fleet.calls("startup")] == [0, 0]


def test_rebuilt_after_a_gap_in_the_feed_and_after_a_wipe(crd, fleet, redis_server):
    widgets, gadgets = crd(), crd("gadgets")
    fleet.redis_url = redis_server.url
    fleet.write(HANDLERS, widgets=widgets, gadgets=gadgets)
    for name in "abc":
        gadgets.create(name, spec={"team": "red"})
    watcher, worker, store = fleet.watcher(lease=5), fleet.worker(lease=5), fleet.store
    assert look(fleet, widgets) == {"red": ["a", "b", "c"]}

    def position():
        return int(store.redis.hget(store.keys.epoch, "feed"))

    before = position()
    worker.freeze()
    gadgets.delete("a")
    eventually(lambda: position() > before)
    store.redis.delete(store.keys.feed)
    worker.thaw()
    assert look(fleet, widgets) == {"red": ["b", "c"]}

    watcher.terminate()
    store.redis.flushall()
    gadgets.delete("b")
    gadgets.patch("c", spec={"team": "blue"})
    fleet.watcher(lease=5)
    assert look(fleet, widgets) == {"blue": ["c"]}
    assert len(fleet.calls("startup")) == 1


def test_a_later_layout_is_not_read(crd, fleet, redis_server):
    widgets, gadgets = crd(), crd("gadgets")
    fleet.redis_url = redis_server.url
    fleet.write(HANDLERS, widgets=widgets, gadgets=gadgets)
    fleet.watcher(), fleet.worker()
    assert look(fleet, widgets) == {}
    fleet.store.redis.hset(fleet.store.keys.epoch, "format", 99)
    fleet.wait_for_log("the indices are incomplete: .* in format 99, from a later Oarlock")


def test_results_filters_and_errors(crd, fleet):
    widgets = crd()
    fleet.write(
        """
        import oarlock
        from calllog import record

        def answer(spec, retry):
            if spec["do"] == "raise":
                raise ValueError("broken")
            if spec["do"] == "wait" and retry == 0:
                raise oarlock.TemporaryError("later", delay=2)
            return {"none": None, "dict": {"k": range(2)}}.get(spec["do"], spec["do"])

        @oarlock.index(*$widgets, when=lambda spec, **_: spec["do"] != "hide")
        def lenient(spec, retry, **_):
            return answer(spec, retry)

        @oarlock.index(*$widgets, errors=oarlock.ErrorsMode.PERMANENT)
        def strict(spec, retry, **_):
            return answer(spec, retry)

        @oarlock.on.field(*$widgets, field="spec")
        def look(lenient, strict, **_):
            record("look", **{id: repr(index) for id, index in [("lenient", lenient), ("strict", strict)]})
        """,
        widgets=widgets,
    )
    fleet.run(threads=1)
    widgets.create("a", spec={"do": "scalar"})
    fleet.wait_for_calls("look")

    def after(**spec):
        count = len(fleet.calls("look"))
        widgets.patch("a", spec=spec)
        call = fleet.wait_for_calls("look", count + 1)[-1]
        return call["lenient"], call["strict"]

    assert after(do="none") == ("{None: ['scalar']}",) * 2
    assert after(do="dict") == ("{'k': [range(0, 2)]}",) * 2
    assert after(do="raise") == ("{'k': [range(0, 2)]}", "{}")
    assert after(do="hide") == ("{}", "{}")
    assert after(do="back") == ("{None: ['back']}", "{}")
    assert after(do="wait") == ("{}", "{}")
    eventually(lambda: after(nudge=unique("n"))[0] == "{None: ['wait']}")
    assert "Index 'strict' failed, and leaves this object out for good: ValueError: broken" in fleet.log


def test_as_new_as_a_body_that_the_watcher_has_not_seen_yet(crd, fleet, http_relay):
    widgets = crd()
    fleet.write(
        """
        import oarlock
        from calllog import logged, record, wait_for

        @oarlock.index(*$widgets)
        def sizes(name, spec, **_):
            return {name: spec["size"]}

        @oarlock.on.create(*$widgets)
        @logged
        def slow(**_):
            wait_for("go")

        @oarlock.on.update(*$widgets)
        def look(sizes, spec, **_):
            record("look", indexed=list(sizes["a"]), size=spec["size"])
        """,
        widgets=widgets,
    )
    fleet.watcher(kubeconfig=http_relay.kubeconfig)
    fleet.worker(threads=1)
    widgets.create("a", spec={"size": 1})
    fleet.wait_for_calls("slow", finished=False)
    http_relay.hold_watches()
    widgets.patch("a", spec={"size": 2})
    fleet.open("go")
    assert fleet.wait_for_calls("look")[0].values == {"indexed": [2], "size": 2}


def test_secrets_are_indexed_whole_and_stay_out_of_redis(crd, kube, namespace, fleet):
    widgets, secrets = crd(), kube.kind("v1", "Secret", namespace)
    secrets.create("early", stringData={"token": "first-token"})
    fleet.write(
        """
        import oarlock
        from calllog import record

        @oarlock.index("secrets")
        def tokens(name, body, **_):
            return {name: body["data"]["token"]}

        @oarlock.index("missing.example.dev", "v1", "things")
        def things(name, **_):
            return name

        @oarlock.on.create(*$widgets)
        def look(tokens, things, name, **_):
            record("look", name=name, index={**tokens, **things})
        """,
        widgets=widgets,
    )
    fleet.run()
    first, second = (base64.b64encode(token).decode() for token in (b"first-token", b"second-token"))
    assert look(fleet, widgets) == {"early": [first]}
    secrets.create("late", stringData={"token": "second-token"})
    secrets.delete("early")
    eventually(lambda: look(fleet, widgets) == {"late": [second]})
    store = fleet.store
    assert "data" not in store.bodies([store.find("secrets", f"{namespace}/late")])[0]
    assert "Waiting for things" in fleet.log


def test_a_forbidden_kind_holds_the_handlers_aloud_until_it_is_granted(crd, cluster, kube, fleet):
    widgets, gadgets, user = crd(), crd("gadgets"), unique("user")
    grant(kube, user, widgets)
    gadgets.create("a", spec={"team": "red"})
    widgets.create("w", spec={})
    fleet.write(HANDLERS, widgets=widgets, gadgets=gadgets)
    fleet.run(kubeconfig=cluster.kubeconfig_for(user=user))
    fleet.wait_for_log("Handlers wait, as the indices are incomplete: .*no permission to list gadgets")
    consistently(lambda: not fleet.calls("look"), 0.2)
    grant(kube, user, gadgets)
    assert fleet.wait_for_calls("look")[0]["index"] == {"red": ["a"]}
