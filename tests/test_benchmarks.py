"""The harness works. How fast anything is belongs to `make bench`."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

RUN = Path(__file__).parent.parent / "benchmarks" / "run.py"


def bench(*args):
    return subprocess.run([sys.executable, RUN, *map(str, args)], capture_output=True, text=True, check=False)


@pytest.mark.external
def test_a_tiny_run_accounts_for_both_runtimes(tmp_path):
    saved = tmp_path / "results.json"
    run = bench("--only=backlog", "--only=headroom", "--rounds=1", "--scale=0.01", "--json", saved)
    assert run.returncode == 0, run.stderr

    backlog = json.loads(saved.read_text())["backlog"]
    (ours,), (theirs,) = backlog["oarlock"], backlog["kopf"]
    assert ours["calls"] >= 1 and theirs["calls"] >= 1
    assert all(ours[f"memory_{role}"] > 0 for role in ("supervisor", "watcher", "workers", "redis"))
    assert "| CPU per object in that run |" in run.stdout
    assert "| Recorded events through one watcher into Redis |" in run.stdout

    assert bench("--load", saved).stdout == run.stdout
    refused = bench("--load", saved, "--update-docs")
    assert refused.returncode == 2
    assert "full size" in refused.stderr
