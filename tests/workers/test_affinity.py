"""What shares a process, and what happens when that process changes."""

from collections import defaultdict

import pytest

from oarlock.common.plan import Affinity
from support import eventually, overlaps

COUNTING = """
    import oarlock
    from calllog import logged, record

    @oarlock.on.startup()
    @logged
    def begin(memo, **_):
        memo.greeting = "hello"
        memo.everyone = []

    @oarlock.on.create(*$widgets)
    @oarlock.on.update(*$widgets)
    @logged
    def count(memo, name, **_):
        memo.calls = memo.get("calls", 0) + 1
        memo.everyone.append(name)
        record("memo", calls=memo.calls, greeting=memo.greeting, everyone=len(memo.everyone))

    @oarlock.on.resume(*$widgets)
    @logged
    def resume(memo, **_):
        record("resumed", calls=memo.get("calls"))
"""


@pytest.mark.parametrize("affinity", ["object", "namespace", "label:team", "field:spec.team"])
def test_equal_values_share_a_process(affinity, crd, kube, fleet, spread):
    widgets = crd()
    fleet.write(COUNTING, widgets=widgets)
    fleet.run("-A", processes=2, affinity=affinity)
    # One object for each team is enough where the object is the value.
    teams = {f"t{n}": widgets.within(kube.namespace()) if affinity == "namespace" else widgets for n in range(20)}
    members = ["a"] if affinity == "object" else ["a", "b"]
    spread(fleet, 2)
    objects = [(kind, team, f"{team}-{member}") for team, kind in teams.items() for member in members]
    for kind, team, name in objects:
        labels = {"team": team if affinity == "label:team" else name}
        kind.create(name, labels=labels, spec={"team": team if affinity == "field:spec.team" else name})
    fleet.wait_for_calls("count", len(objects))
    for kind, _, name in objects:
        kind.patch(name, spec={"size": 2})

    pids = defaultdict(set)
    for call in fleet.wait_for_calls("count", 2 * len(objects)):
        pids[call.name.partition("-")[0]].add(call.pid)
    assert {len(each) for each in pids.values()} == {1}
    assert len(set().union(*pids.values())) == 2

    memos = fleet.calls("memo")
    assert all([memo["calls"] for memo in memos if memo.name == name] == [1, 2] for *_, name in objects)
    assert {memo["greeting"] for memo in memos} == {"hello"}
    shared = {pid: max(memo["everyone"] for memo in memos if memo.pid == pid) for pid in {m.pid for m in memos}}
    assert sum(shared.values()) == len(memos)
    assert fleet.calls("resume") == []


def test_a_standby_runs_no_startup_until_it_is_elected(crd, fleet, redis_server):
    widgets = crd()
    fleet.redis_url = redis_server.url
    fleet.write(COUNTING, widgets=widgets)
    fleet.watcher()
    first = fleet.worker(affinity="single", lease=6)
    widgets.create("a", spec={})
    widgets.wait_for_state("a", "Ready")
    second = fleet.worker(affinity="single", lease=6)
    second.wait_for_log("Standing by")
    first.freeze()  # so that the standby is the first to find Redis empty
    fleet.store.redis.flushall()
    second.wait_for_log("Redis was emptied")
    first.thaw()
    for name in "bcdef":
        widgets.create(name, spec={})
    eventually(lambda: list(widgets.states().values()) == ["Ready"] * 6)
    (startup,) = fleet.calls("begin")
    assert {call.pid for call in fleet.calls("count")} == {startup.pid}

    before = len(fleet.wait_for_calls("resume", name="a"))
    first.kill()
    resumed = fleet.wait_for_calls("resume", before + 6)[before:]
    _, elected = fleet.calls("begin")
    assert {call.pid for call in resumed} == {elected.pid} != {startup.pid}
    assert len(fleet.calls("count")) == 6


def test_a_shard_moves_only_after_its_passes_and_is_resumed_there(crd, fleet, spread):
    widgets = crd()
    fleet.write(
        """
        import oarlock
        from calllog import logged, record, wait_for

        @oarlock.on.create(*$widgets)
        @logged
        def make(memo, **_):
            memo.made = True
            wait_for("finish")

        @oarlock.on.resume(*$widgets)
        @logged("memo")
        def resume(**_): ...
        """,
        widgets=widgets,
    )
    fleet.run(affinity="object", threads=20)
    for number in range(20):
        widgets.create(f"w{number}", spec={})
    (first,) = {call.pid for call in fleet.wait_for_calls("make", 20, finished=False)}
    second = fleet.worker(affinity="object")
    eventually(lambda: len(set(fleet.store.roster().shards.values())) == 2)  # the idle shards have gone over
    assert fleet.calls("resume", finished=None) == []

    fleet.open("finish")
    spread(fleet, 2)
    store = fleet.store
    owners = store.roster().shards
    newcomer = max(store.roster().members.items(), key=lambda member: member[1].since)[0]
    lanes = {body["metadata"]["name"]: Affinity("object").lane(body, daemons=False) for body in widgets.list()}
    moved = {name for name, lane in lanes.items() if owners[lane] == newcomer}
    there = fleet.wait_for_calls("resume", len(moved))
    assert {call.name for call in there} == moved != set()
    assert first not in {call.pid for call in there}

    assert second.terminate() == 0
    back = fleet.wait_for_calls("resume", 2 * len(moved))[len(moved) :]
    assert {(call.name, call.pid) for call in back} == {(name, first) for name in moved}
    assert all(call["memo"] == {} for call in there + back)
    assert len(fleet.calls("make")) == 20
    assert overlaps(fleet.calls()) == []
