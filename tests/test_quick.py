"""Which tests `make test-quick` takes, and that one which starts a server cannot stay among them."""

import os
import re
import subprocess
import sys
from pathlib import Path

TESTS = """
import subprocess, sys
import pytest
from oarlock.sandbox.redis import RedisServer

@pytest.fixture
def cluster(): pass

@pytest.fixture
def indirect(cluster): pass

def test_by_fixture(indirect): pass

@pytest.mark.external
def test_by_marker(): pass

def test_redis():
    with RedisServer(): pass

def test_a_child_whose_failure_is_ignored():
    subprocess.run([sys.executable, "-c", "import subprocess; subprocess.run(['helm', 'version'])"])

def test_pure(): pass
"""


def test_fixtures_and_the_marker_select_and_the_rest_are_guarded(tmp_path):
    (tmp_path / "test_some.py").write_text(TESTS)
    command = [sys.executable, "-m", "pytest", "-v", "-p", "support.quick", "-m", "not external"]
    env = {**os.environ, "PYTHONPATH": str(Path(__file__).parent), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    output = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, check=False).stdout

    assert dict(re.findall(r"^test_some.py::test_(\w+) (\w+)", output, re.MULTILINE)) == {
        "redis": "FAILED",
        "a_child_whose_failure_is_ignored": "FAILED",
        "pure": "PASSED",
    }, output
    assert "A quick test ran redis-server." in output
    assert "A quick test ran helm." in output
