"""How bodies and notes are stored, and that what an earlier layout stored still opens."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from oarlock.common.errors import UsageError
from oarlock.common.queue.bodies import pack, unpack
from oarlock.common.queue.claims import Claims
from oarlock.common.queue.keys import FORMAT
from oarlock.common.queue.store import EpochChanged
from support.queue import LEASE, MEMBER, body_at, give, take

KEY = "widgets/uid-a"


def fields(bench):
    return bench.store.redis.hgetall(f"{bench.store.keys.object}{KEY}")


def again(bench, worker):
    bench.store.wake([KEY])
    [claim] = take(worker)
    return claim.version, claim.body, claim.notes


@given(st.binary().filter(lambda body: b"\n" not in body), st.binary(), st.sampled_from([1, 40, 5000]))
def test_what_is_packed_comes_back(body, notes, times):
    assert unpack(None, pack(body * times, notes)) == (body * times, notes)


def test_what_layout_2_packed_still_unpacks():
    packed = bytes.fromhex("3830274a48fa438b62e4180ecf4c494f2d51aae5aa46a4083dd35a00a46c101a")
    assert unpack(None, packed) == (b'{"apiVersion":"v1","kind":"Widget"}', b'{"worked":1.5}')


@pytest.mark.parametrize(("written", "version"), [(None, 5), (6, 6), (4, 4)])
def test_an_object_at_rest_is_stored_once(bench, worker, claim, written, version):
    give(worker, claim, written, notes=b"noted")
    assert b"body" not in fields(bench)
    assert (bench.store.bodies([KEY]), bench.store.notes(KEY)) == ([{"v": str(version)}], b"noted")
    assert again(bench, worker) == (str(version), body_at(version), b"noted")


@pytest.mark.parametrize("written", [None, 6])
@pytest.mark.parametrize("during", [True, False])
def test_a_push_replaces_the_body_and_keeps_the_notes(bench, worker, claim, written, during):
    if during:
        bench.push("uid-a", 7)
    give(worker, claim, written, notes=b"noted")
    bench.push("uid-a", 7)
    assert bench.store.bodies([KEY]) == [{"v": "7"}]
    assert again(bench, worker) == ("7", body_at(7), b"noted")


def test_a_version_that_a_restore_took_back_outlasts_the_pass_that_was_running(bench, worker, claim):
    bench.intake.lead(restart=True)
    bench.lead()
    worker.join(MEMBER, claims=[claim])
    bench.push("uid-a", 3)
    give(worker, claim)
    assert (fields(bench)[b"version"], bench.store.bodies([KEY])) == (b"3", [{"v": "3"}])


def test_a_late_release_does_not_pack_over_a_later_version(bench, worker, claim):
    bench.wipe()
    bench.intake._epoch = ""  # a new watcher, which takes the wipe for a first start
    bench.lead()
    newcomer = bench.worker()
    bench.push("uid-a", 5)
    give(newcomer, take(newcomer)[0], 8)
    worker.join(MEMBER, claims=[claim])
    give(worker, claim, 6)
    assert (fields(bench)[b"version"], bench.store.bodies([KEY])) == (b"8", [{"v": "8"}])


@pytest.mark.parametrize("damaged", [b"damaged", pack(body_at(5), b"noted")[:-5]], ids=["replaced", "cut"])
def test_damage_to_what_is_packed_costs_only_the_notes(bench, worker, claim, damaged):
    give(worker, claim, notes=b"noted")
    bench.store.redis.hset(f"{bench.store.keys.object}{KEY}", "packed", damaged)
    bench.push("uid-a", 6)
    assert again(bench, worker) == ("6", body_at(6), b"")


def test_layout_1_opens_whole_in_a_new_epoch_that_its_workers_cannot_enter(bench, worker, claim):
    client, keys = bench.store.redis, bench.store.keys
    give(worker, claim)
    client.hdel(f"{keys.object}{KEY}", "packed")
    client.hset(f"{keys.object}{KEY}", mapping={"body": body_at(5), "notes": "noted"})
    client.hset(keys.epoch, "format", 1)
    assert (bench.store.bodies([KEY]), bench.store.notes(KEY)) == ([{"v": "5"}], b"noted")

    upgraded = bench.worker()
    assert int(client.hget(keys.epoch, "format")) == FORMAT
    with pytest.raises(EpochChanged):
        take(worker)
    bench.store.wake([KEY])
    assert take(upgraded) == []  # until the passes of layout 1 are dead
    bench.advance(LEASE, upgraded)
    [opened] = take(upgraded)
    assert (opened.body, opened.notes) == (body_at(5), b"noted")
    give(upgraded, opened, notes=b"later")
    assert (b"notes" in fields(bench), bench.store.notes(KEY)) == (False, b"later")


def test_a_new_layout_waits_out_the_old_leases_however_short_its_own(bench, worker):
    bench.store.redis.hset(bench.store.keys.epoch, "format", 1)
    upgraded = Claims(bench.store, "upgraded", 1)
    upgraded.join(MEMBER)
    assert upgraded.exchange().next_due == LEASE


def test_a_later_layout_is_refused(bench):
    bench.store.redis.hset(bench.store.keys.epoch, "format", FORMAT + 1)
    with pytest.raises(UsageError, match=f"in format {FORMAT + 1}, from a later Oarlock"):
        bench.worker()
