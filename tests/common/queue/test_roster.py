"""What every process concludes from a roster."""

from hypothesis import given, settings
from hypothesis import strategies as st

from oarlock.common.plan import SHARDS, Plan, PlannedKind
from oarlock.common.queue.roster import Member, Roster

KIND = "widgets.example.dev"
ALL_SHARDS = [str(shard) for shard in range(SHARDS)]
names = st.text("abcdef0123456789", min_size=1, max_size=8)


def plan(*handlers, affinity="object", namespaces=(), daemons=False):
    kind = PlannedKind("example.dev", "v1", "widgets", "Widget", True, tuple(sorted(handlers)), daemons=daemons)
    return Plan((kind,), namespaces, affinity)


def roster(plans, roles=None):
    """`plans` is by worker, oldest first."""
    members = {
        id: Member("replica", since, plan=plan.id, role=(roles or {}).get(id, "worker"))
        for since, (id, plan) in enumerate(plans.items())
    }
    return Roster(1, members, {plan.id: plan for plan in plans.values()})


def shares(workers):
    fleet = roster(dict.fromkeys(workers, plan("make")))
    return {id: fleet.share(id) for id in workers}


@settings(max_examples=25)
@given(st.lists(names, min_size=1, max_size=12, unique=True))
def test_each_shard_has_one_owner_and_loads_differ_by_one_at_most(workers):
    owned = shares(workers)
    assert sorted((shard for share in owned.values() for shard in share), key=int) == ALL_SHARDS
    assert max(map(len, owned.values())) - min(map(len, owned.values())) <= 1
    assert shares(workers[::-1]) == owned


@settings(max_examples=25)
@given(st.lists(names, min_size=2, max_size=12, unique=True))
def test_one_worker_more_or_less_moves_little_beyond_its_own_share(workers):
    before, after = shares(workers[1:]), shares(workers)
    between_the_others = sum(len(after[id] - before[id]) for id in before)
    assert between_the_others <= SHARDS // 4


def test_more_workers_than_shards():
    assert sorted(map(len, shares([f"w{n}" for n in range(SHARDS + 2)]).values())) == [0, 0] + [1] * SHARDS


def test_only_working_members_with_something_sharded_get_shards():
    fleet = roster(dict.fromkeys("abc", plan("make")), {"b": "draining", "c": "job"})
    assert [len(fleet.share(id)) for id in "abcd"] == [SHARDS, 0, 0, 0]
    assert roster({"a": plan("make", affinity="none")}).share("a") == set()
    assert len(roster({"a": plan("make", affinity="none", daemons=True)}).share("a")) == SHARDS


@given(st.lists(st.frozensets(st.sampled_from("abc"), min_size=1), min_size=1, max_size=5, unique=True))
def test_a_kind_is_served_by_code_that_has_every_handler_or_else_by_the_newest(releases):
    plans = [plan(*handlers) for handlers in releases]
    fleet = roster({f"w{n}": each for n, each in enumerate(plans)})
    everything = frozenset().union(*releases)
    chosen = releases.index(everything) if everything in releases else len(releases) - 1
    assert fleet.servers(KIND) == [plans[chosen].id]
    assert len(fleet.share(f"w{chosen}")) == SHARDS


def test_servers_respect_namespaces_and_roles():
    old, new = plan("make"), plan("make", "check", namespaces=("team-*",))
    fleet = roster({"old": old, "new": new})
    assert fleet.servers(KIND, "team-a") == [new.id]
    assert fleet.servers(KIND, "other") == [old.id]
    assert fleet.servers("pods") == []
    assert roster({"old": old, "new": new}, {"new": "draining"}).servers(KIND, "team-a") == [old.id]


def test_shards_that_were_taken_together_have_different_generations():
    fleet = Roster(shards={"1": "a", "2": "a"}, acquired={"1": "5", "2": "5"})
    assert fleet.generation("1", "") != fleet.generation("2", "")
