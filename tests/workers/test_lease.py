import time

import pytest

from oarlock.workers.lease import Lease


@pytest.fixture
def at(monkeypatch):
    return lambda now: monkeypatch.setattr(time, "monotonic", lambda: now)


@pytest.fixture
def lease():
    return Lease("id", "replica", 0.0, 10.0)


def test_it_runs_from_the_moment_of_asking(lease, at):
    at(103.0)
    assert (lease.started, lease.valid()) == (False, False)
    lease.extend(100.0)
    lease.extend(99.0)
    at(109.9)
    assert (lease.started, lease.valid()) == (True, True)
    at(110.0)
    assert not lease.valid()


def test_a_late_answer_does_not_revive_it(lease, at):
    at(100.0)
    lease.extend(100.0)
    at(111.0)
    lease.extend(109.0)
    assert not lease.valid()


def test_the_earliest_replacement_wins(lease, at):
    at(100.0)
    assert lease.kill_at is None
    for seconds in (30, 5, 60):
        lease.ask_replacement(seconds)
    assert lease.kill_at == 105.0
