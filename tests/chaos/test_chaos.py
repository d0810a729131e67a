"""A short run of the suite, and proof that it can fail."""

import contextlib

import pytest

from chaos import trial
from chaos.stage import Stage
from oarlock.common.queue.keys import object_key
from oarlock.sandbox.cluster import Cluster
from support import eventually


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.mark.timeout(420)
@pytest.mark.external
def test_the_guarantees_hold_through_one_of_each_fault(stack, tmp_path):
    stage = Stage(stack, stack.enter_context(Cluster()), tmp_path, lease=2, jobs=True)
    verdict = trial.run(stage, seed=1, pause=(0.2, 1))
    assert not verdict.violations, str(verdict)
    assert verdict.figures["handler calls"] > 100


def test_without_the_lock_the_checker_finds_overlaps(stack, cluster, tmp_path):
    stage = Stage(stack, cluster, tmp_path, lease=10, mutation="lock")
    verdict = trial.run(stage, seed=1, seconds=4, rounds=0, pause=(1, 1), rate=20, objects=5, patience=0)
    assert "overlap" in {rule for rule, _ in verdict.violations}, str(verdict)


def test_without_the_dirty_mark_the_checker_finds_a_lost_change(stack, cluster, tmp_path):
    """The mark matters only after a pass's last look at the API server, so the edit is aimed there."""
    stage = Stage(stack, cluster, tmp_path, lease=10, mutation="dirty-mark")
    widgets, client = stage.widgets, stage.redis.primary.client
    widgets.create("aimed", spec={"edit": 0, "size": 0, "zone": 0})
    assert not trial.run(stage, seed=1, rounds=0).violations

    widgets.patch_status("aimed", {"linger": True})
    stage.fleet.wait_for_calls("lingering")
    metadata = widgets.patch("aimed", spec={"edit": 1})["metadata"]
    key = stage.keys.object + object_key(f"widgets.{widgets.group}", metadata["uid"])
    eventually(lambda: client.hget(key, "version") == metadata["resourceVersion"].encode())
    stage.fleet.open("linger")
    verdict = trial.run(stage, seed=1, rounds=0, patience=4)
    assert {rule for rule, _ in verdict.violations} == {"last state"}, str(verdict)
