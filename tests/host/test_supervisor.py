"""The supervisor, with real processes and Redis. Its children are small scripts, so that they can misbehave."""

import itertools
import signal
import sys
import textwrap

import psutil
import pytest

from oarlock.common.queue.connection import connect
from oarlock.common.queue.store import Store
from support import Fleet, consistently, eventually

SCRIPT = """
import atexit, ctypes, os, subprocess, sys, threading, time
from calllog import is_open, record, wait_for
from oarlock.common import logs
from oarlock.common.errors import UsageError
from oarlock.common.queue.claims import Claims
from oarlock.common.queue.connection import connect
from oarlock.common.queue.leases import Leases
from oarlock.common.queue.roster import Member
from oarlock.common.queue.store import Store
from oarlock.host.supervision.renewal import LeasedRole, Renewer
from oarlock.host.supervision.supervisor import Supervisor

def store():
    return Store($name, connect($url, timeout=60))

class Sample(LeasedRole):
    def __init__(self, name, renewer):
        super().__init__(name, renewer, self.work)

    def received(self, message):
        record("reported", size=len(message["text"]))

    def work(self, parent, lease):
        stop = parent.catch_stop()
        claims = Claims(store(), lease.id, lease.seconds)

        def join():
            asked_at = time.monotonic()
            claims.join(Member(lease.replica, lease.replica_started))
            lease.extend(asked_at)

        join()
        record("joined", id=lease.id, helper=subprocess.Popen(["sleep", "300"]).pid)
BODY

logs.configure()
renewer = Renewer(Leases(store()), $lease, silence=$silence)
supervisor = Supervisor($grace, renewer)
for number in range($processes):
    supervisor.add(Sample(f"worker-{number}", renewer))
try:
    supervisor.run()
except UsageError as error:
    sys.exit(str(error))
"""


@pytest.fixture
def fleet(tmp_path, name, redis_url):
    with Fleet(tmp_path, name=name, kubeconfig=None, redis_url=redis_url) as fleet:
        yield fleet


@pytest.fixture
def supervise(fleet):
    def supervise(body="stop.wait()", url=fleet.redis_url, **settings):
        source = SCRIPT.replace("BODY", textwrap.indent(textwrap.dedent(body), " " * 8))
        settings = {"lease": 60, "grace": 60, "silence": 300, "processes": 1} | settings
        process = fleet.spawn([sys.executable, fleet.write(source, name=fleet.name, url=url, **settings)])
        return process, fleet.wait_for_calls("joined")[0]

    return supervise


@pytest.fixture
def members(name, redis_url):
    with connect(redis_url) as client:
        yield lambda: set(Store(name, client).roster().members)


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_dead_child_loses_its_group_and_its_lease_and_is_replaced(supervise, fleet, members):
    process, first = supervise(lease=600)
    assert f"-{first.pid}-" in first["id"]
    process.kill(first.pid)
    second = fleet.wait_for_calls("joined", 2)[1]
    eventually(lambda: gone(first["helper"]) and members() == {second["id"]})
    assert f"(pid {first.pid}) died of signal 9" in process.log


def test_restarts_back_off(supervise, fleet):
    process, _ = supervise("raise RuntimeError('boom')")
    calls = fleet.wait_for_calls("joined", 5)
    gaps = [later.start - earlier.start for earlier, later in itertools.pairwise(calls)]
    assert all(gap >= least for gap, least in zip(gaps, [0.1, 0.2, 0.4, 0.8], strict=False))
    assert "RuntimeError: boom" in process.log


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a thread does the killing, and needs the GIL")
def test_children_and_their_children_die_with_the_supervisor_even_holding_the_gil(supervise, fleet):
    process, _ = supervise("ctypes.PyDLL(None).sleep(300)", processes=2)
    calls = fleet.wait_for_calls("joined", 2)
    process.kill(process.pid)
    eventually(lambda: all(gone(call.pid) and gone(call["helper"]) for call in calls))


def test_a_lease_is_renewed_while_its_child_finishes_and_handed_back_after(supervise, fleet, members):
    body = """
        threading.Thread(target=time.sleep, args=[300]).start()
        atexit.register(record, "exit hook")
        parent.send({"text": "x" * 200_000})
        stop.wait()
        wait_for("finish")
        record("finished", valid=lease.valid())
    """
    process, first = supervise(body, lease=2)
    process.signal(signal.SIGTERM)
    consistently(lambda: members() == {first["id"]}, 3)
    fleet.open("finish")
    assert process.wait() == 0
    assert fleet.calls("finished")[0]["valid"]
    assert fleet.calls("reported")[0]["size"] == 200_000
    assert len(fleet.calls("exit hook")) == 1
    assert members() == set()
    eventually(lambda: gone(first["helper"]))


def test_the_end_of_the_grace_period_kills(supervise, members):
    process, _ = supervise("time.sleep(300)", grace=0.3)
    assert process.terminate() == 0
    assert "within the grace period of 0.3 s" in process.log
    assert members() == set()


def test_a_second_signal_kills(supervise, members):
    process, _ = supervise("time.sleep(300)", grace=300)
    process.signal(signal.SIGINT)
    process.signal(signal.SIGTERM)  # so soon after the first, it is taken for the same one
    process.wait_for_log("Stopping")
    consistently(lambda: process.running, 0.5)
    assert process.terminate() == 0
    assert members() == set()


def test_a_child_is_dead_before_a_lease_runs_out_though_redis_hangs(supervise, fleet, relay, redis_server):
    link = relay(redis_server.url)
    process, first = supervise(
        "while True: record('alive', valid=lease.valid()); time.sleep(0.01)", url=link.url, lease=3
    )
    link.delay = 300
    process.wait_for_log("Killed worker-0 .* Redis has not renewed it", timeout=30)
    assert {call["valid"] for call in fleet.calls("alive")} == {True}
    eventually(lambda: gone(first.pid))


def test_a_lease_is_handed_back_once_redis_returns(supervise, relay, redis_url, members):
    link = relay(redis_url)
    process, first = supervise(url=link.url, lease=600)
    link.refuse()
    link.cut()
    process.kill(first.pid)
    process.wait_for_log("ConnectionError")
    assert first["id"] in members()
    link.accept()
    eventually(lambda: first["id"] not in members())


def test_a_child_that_joins_again_after_a_wipe_lives(supervise, fleet, redis_server):
    _, first = supervise("wait_for('rejoin'); join(); stop.wait()", url=redis_server.url, lease=3)
    redis_server.restart()
    consistently(lambda: not gone(first.pid), 0.8)  # long enough for a renewal that does not name it
    fleet.open("rejoin")
    consistently(lambda: not gone(first.pid), 3)


def test_a_stopped_child_is_not_renewed(supervise, fleet):
    process, first = supervise(lease=2)
    process.freeze(first.pid)
    process.wait_for_log("Killed worker-0 .* the process is stopped")
    fleet.wait_for_calls("joined", 2)


def test_a_child_that_stops_beating_is_not_renewed(supervise, fleet):
    body = "while not is_open('hang'): lease.beat(); time.sleep(0.05)\ntime.sleep(300)"
    process, first = supervise(body, lease=1.5, silence=0.5)
    consistently(lambda: not gone(first.pid), 2.5)
    fleet.open("hang")
    process.wait_for_log("Killed worker-0 .* no sign of life")


def test_a_child_that_ended_its_lease_may_outlive_it(supervise):
    _, first = supervise("lease.end(); stop.wait()", lease=1)
    consistently(lambda: not gone(first.pid), 1.5)


def test_a_child_that_asks_is_replaced_with_its_group(supervise, fleet):
    process, first = supervise("lease.ask_replacement(0.5); time.sleep(300)")
    second = fleet.wait_for_calls("joined", 2)[1]
    assert second.start - first.start >= 0.5
    eventually(lambda: gone(first.pid) and gone(first["helper"]))
    assert "Replacing worker-0" in process.log


def test_a_usage_error_ends_every_child_with_one_message(supervise):
    body = """
        if self.name == "worker-2":
            return stop.wait()
        raise UsageError("That is wrong.")
    """
    process, _ = supervise(body, processes=3)
    assert process.wait() == 1
    assert process.log == "That is wrong.\n"
