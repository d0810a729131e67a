"""How the processes of one command tell its HTTP endpoint what they count and how they are: through a folder.

Each process keeps one file there, `<pid>-<token>.json`. The endpoint moves the counts of those that have ended into a
single total, so counters never fall and the folder never grows. All of it is one release's, and needs no version.
"""

import contextlib
import logging
import os
import secrets
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import orjson

from oarlock.common.logs import Outage
from oarlock.common.metrics import Metrics
from oarlock.common.resources import Json

logger = logging.getLogger(__name__)

_INTERVAL = 0.5
_TOTAL = "total.json"
_PROBE_REQUEST = "probe"

_cpu_counted: dict[int, float] = {}  # by pid, for forks' sake; one process may have a worker's and a watcher's reporter
_cpu_lock = threading.Lock()
os.register_at_fork(before=_cpu_lock.acquire, after_in_parent=_cpu_lock.release, after_in_child=_cpu_lock.release)


@dataclass
class Report:
    """Times are `time.monotonic()`, which all of a host's processes share. A series is `[name, labels]` in JSON."""

    role: str  # "worker", "watcher", "webhook", "jobs", or "job" for a fork that runs one
    pid: int
    state: str = "starting"  # or "standby", "working", "stopping", "ended"
    at: float = 0.0
    counters: dict[str, float] = field(default_factory=dict)
    gauges: dict[str, float] = field(default_factory=dict)
    probes: Json | None = None  # see `workers/program/probes.py`


class Reporter:
    """Keeps a process's file up to date inside its `with` block. Without a folder it does nothing."""

    def __init__(self, folder: str | None, role: str, metrics: Metrics, state: Callable[[], str]) -> None:
        self.folder = Path(folder) if folder else None
        self.probes: Json | None = None
        self._role = role
        self._metrics = metrics
        self._state = state
        self._name = f"{os.getpid()}-{secrets.token_hex(4)}.json"
        self._before: dict[str, float] = {}  # what an earlier reporter has told of the same metrics
        self._outage = Outage(logger, "This process's metrics and health cannot be written: %s")
        self._writing = threading.Lock()
        self._ended = threading.Event()

    def __enter__(self) -> Self:
        if self.folder:
            self._before = collect(self._metrics)[0]
            self._metrics.starts.labels(self._role).inc()
            self.write()
            threading.Thread(target=self._keep_writing, name="reporter", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.write(last=True)

    def write(self, *, last: bool = False) -> None:
        with self._writing:
            if not self.folder or self._ended.is_set():
                return
            if last:
                self._ended.set()
            self._metrics.cpu.labels(self._role).inc(_uncounted_cpu())
            totals, gauges = collect(self._metrics)
            counters = {series: value - self._before.get(series, 0) for series, value in totals.items()}
            state = "ended" if last else self._state()
            report = Report(self._role, os.getpid(), state, time.monotonic(), counters, gauges, self.probes)
            try:
                _replace(self.folder / self._name, report)
            except OSError as error:
                if not last:
                    self._outage.report(error)

    def probes_asked_at(self) -> float:
        with contextlib.suppress(OSError):
            return float((self.folder / _PROBE_REQUEST).read_bytes()) if self.folder else 0.0
        return 0.0

    def _keep_writing(self) -> None:
        while not self._ended.wait(_INTERVAL):
            self.write()


class ReportFolder:
    """Reads the processes' reports for the endpoint. A folder has one reader at a time."""

    def __init__(self, folder: str) -> None:
        self._folder = Path(folder)
        self._lock = threading.Lock()
        stored = _load(self._folder / _TOTAL) or {"counters": {}, "files": []}
        self._total: dict[str, float] = stored["counters"]
        self._counted: list[str] = stored["files"]  # in the total, though perhaps not yet removed

    def read(self) -> tuple[list[Report], dict[str, float]]:
        """The reports of the living, by pid, and the counters of all that there have been."""
        with self._lock:
            living, ended = [], {}
            for path, report in self._reports():
                if report.state == "ended":
                    ended[path] = report
                else:
                    living.append(report)
            if ended:
                self._retire(ended)
            return sorted(living, key=lambda report: report.pid), _added(self._total, living)

    def ask_for_probes(self) -> float:
        with self._lock:
            now = time.monotonic()
            _replace(self._folder / _PROBE_REQUEST, now)
        return now

    def _reports(self) -> Iterator[tuple[Path, Report]]:
        # On some file systems a listing can miss a file that is being replaced, and the counters would dip.
        for path in {*self._folder.glob("*-*"), *self._folder.glob("*-*")}:
            alive = _alive(int(path.name.partition("-")[0]))  # asked first, so that a dead one's file is its last
            if path.name in self._counted or (path.suffix == ".new" and not alive):
                path.unlink(missing_ok=True)
            elif path.suffix == ".json" and (stored := _load(path)):
                yield path, Report(**stored if alive else stored | {"state": "ended"})

    def _retire(self, ended: dict[Path, Report]) -> None:
        total = _added(self._total, ended.values())
        self._total, self._counted = total, [path.name for path in ended]
        with contextlib.suppress(OSError):  # on a full disk the total is still right for as long as we live
            _replace(self._folder / _TOTAL, {"counters": total, "files": self._counted})
        for path in ended:
            path.unlink(missing_ok=True)


def collect(metrics: Metrics) -> tuple[dict[str, float], dict[str, float]]:
    """The counters, histograms included, and the gauges."""
    counters: dict[str, float] = {}
    gauges: dict[str, float] = {}
    for family in metrics.registry.collect():
        for sample in family.samples:
            if not sample.name.endswith("_created"):
                series = orjson.dumps([sample.name, sample.labels]).decode()
                (gauges if family.type == "gauge" else counters)[series] = sample.value
    return counters, gauges


def _uncounted_cpu() -> float:
    with _cpu_lock:
        before = _cpu_counted.get(os.getpid(), 0.0)
        now = _cpu_counted[os.getpid()] = time.process_time()
    return max(now - before, 0.0)


def _added(counters: dict[str, float], reports: Iterable[Report]) -> dict[str, float]:
    total = dict(counters)
    for report in reports:
        for series, value in report.counters.items():
            total[series] = total.get(series, 0) + value
    return total


def _replace(path: Path, content: object) -> None:
    draft = path.with_suffix(".new")
    draft.write_bytes(orjson.dumps(content))
    draft.replace(path)


def _load(path: Path) -> Any:
    try:
        return orjson.loads(path.read_bytes())
    except FileNotFoundError:
        return None


def _alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except (ProcessLookupError, PermissionError):  # the latter: the pid is another user's by now
        return False
    return True
