"""Adding up the processes of one command, and judging their health."""

import contextlib
import os
import subprocess
import sys
import time

import pytest

from oarlock.common.errors import UsageError
from oarlock.common.metrics import Metrics
from oarlock.common.options import Options
from oarlock.common.reports import Report, Reporter, ReportFolder
from oarlock.web.endpoint import reporting
from oarlock.web.health import Health, process_problems

RETRIES = '["oarlock_retries_total",{"resource":"pods"}]'
KILLED = """
import os, sys
from oarlock.common.metrics import Metrics
from oarlock.common.reports import Reporter

metrics = Metrics()
with Reporter(sys.argv[1], "job", metrics, lambda: "working") as reporter:
    metrics.retries.labels("pods").inc(100)
    reporter.write()
    os._exit(1)
"""


@contextlib.contextmanager
def reporter(folder, retries, metrics=None):
    metrics = metrics or Metrics()
    with Reporter(str(folder), "job", metrics, lambda: "working") as reporter:
        metrics.retries.labels("pods").inc(retries)
        reporter.write()
        yield


def test_the_ended_leave_their_counts_and_no_files(tmp_path):
    folder = ReportFolder(str(tmp_path))
    for _ in range(30):
        with reporter(tmp_path, 1):
            folder.read()
    subprocess.run([sys.executable, "-c", KILLED, tmp_path], check=False)

    with reporter(tmp_path, 1000):
        living, counters = folder.read()
    assert ([report.pid for report in living], counters[RETRIES]) == ([os.getpid()], 1130)
    assert ReportFolder(str(tmp_path)).read()[1][RETRIES] == 1130  # as after a restart of the endpoint
    assert os.listdir(tmp_path) == ["total.json"]


def test_reporters_in_one_process_count_nothing_twice(tmp_path):
    metrics = Metrics()
    for _ in range(3):
        with reporter(tmp_path, 1, metrics):
            pass

    counters = ReportFolder(str(tmp_path)).read()[1]
    assert counters[RETRIES] == 3
    assert counters['["oarlock_process_cpu_seconds_total",{"role":"job"}]'] <= time.process_time()


def test_a_standby_is_ready_before_its_own_watcher_starts():
    for state, ready in {"standby": True, "working": False}.items():
        problems = process_problems([Report("worker", 1, state)], {"worker": 1, "watcher": 1}, now=0)
        assert Health(list(problems)).ready == ready


def test_an_endpoint_that_dies_before_removing_a_file_does_not_count_it_twice(tmp_path):
    with reporter(tmp_path, 5):
        pass
    (path,) = tmp_path.iterdir()
    content = path.read_bytes()
    ReportFolder(str(tmp_path)).read()
    path.write_bytes(content)

    assert ReportFolder(str(tmp_path)).read()[1][RETRIES] == 5


@pytest.mark.parametrize(
    ("fields", "live", "ready"),
    [
        ({}, True, True),
        ({"state": "standby"}, True, True),
        ({"state": "starting"}, True, False),
        ({"state": "stopping"}, True, False),
        ({"role": "watcher"}, True, False),
        ({"at": 39}, False, False),
        ({"probes": {"failed": [], "running": 90}}, True, True),
        ({"probes": {"failed": [], "running": 60}}, False, False),
        ({"probes": {"failed": ["ping"], "running": None}}, False, False),
    ],
)
def test_health_of_a_process(fields, live, ready):
    report = Report(**{"role": "worker", "pid": 1, "state": "working", "at": 100} | fields)
    health = Health(list(process_problems([report], {"worker": 1}, now=100)))
    assert (health.live, health.ready) == (live, ready)


@pytest.mark.parametrize(
    "flags",
    [
        {"metrics": "nowhere"},
        {"metrics": ":99999"},
        {"liveness": "8080"},
        {"liveness": "https://localhost:8080/healthz"},
        {"liveness": "http://localhost:port/healthz"},
        {"liveness": "http://[::1/healthz"},
        {"liveness": "http://localhost:8080/metrics"},
        {"metrics": "8080", "liveness": "http://0.0.0.0:8080/healthz"},
    ],
)
def test_bad_addresses_name_their_flag(flags):
    with pytest.raises(UsageError, match=f"--{next(iter(flags))}"), reporting(Options("op", "", **flags)):
        pass


def test_nothing_is_written_unless_a_port_is_asked_for():
    with reporting(Options("op", "")) as options:
        assert options.reports is None
