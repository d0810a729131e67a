"""A pytest plugin that tells the quick tests from the `external` ones, and holds them to it.

A test is external if it uses a server's fixture, however indirectly, or has the marker. Every other test runs with
servers, tools and the package index out of reach, in its subprocesses too, so that a missing marker fails it.
"""

import os
import tempfile
from pathlib import Path

import pytest

_FIXTURES = {"cluster", "oarlock_cluster", "redis_url", "redis_server", "browser"}
_PROGRAMS = (
    "etcd kube-apiserver redis-server valkey-server chromedriver kubectl helm prometheus promtool docker-compose"
)
# The version keeps the sandbox from looking for a newer Redis.
_TRAP = '#!/bin/sh\necho {name} >> "{sprung}"\necho "v=99: a quick test may not run {name}"\nexit 1\n'
_traps = pytest.StashKey[Path]()


def pytest_configure(config):
    scratch = tempfile.TemporaryDirectory(prefix="quick-")
    config.add_cleanup(scratch.cleanup)
    folder = config.stash[_traps] = Path(scratch.name)
    for name in _PROGRAMS.split():
        (folder / name).write_text(_TRAP.format(name=name, sprung=folder / "sprung"))
        (folder / name).chmod(0o755)


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    for item in items:
        if _FIXTURES.intersection(item.fixturenames):
            item.add_marker("external")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    if item.get_closest_marker("external"):
        return (yield)
    folder = item.config.stash[_traps]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KUBEBUILDER_ASSETS", str(folder))
        patch.setenv("PATH", str(folder), prepend=os.pathsep)
        patch.setenv("OARLOCK_CACHE_DIR", os.devnull)  # no other program is found there, or installed
        for variable in ("UV_OFFLINE", "UV_NO_CACHE", "PIP_NO_INDEX"):
            patch.setenv(variable, "1")
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Fail a test that has sprung a trap, even if it took the program's failure in its stride."""
    report = yield
    sprung = item.config.stash[_traps] / "sprung"
    if sprung.exists():
        names = ", ".join(sorted(set(sprung.read_text().split())))
        sprung.unlink()
        report.outcome = "failed"
        report.longrepr = f"A quick test ran {names}. Use a server's fixture, or mark it `@pytest.mark.external`."
    return report
