import itertools
import textwrap

import pytest


@pytest.fixture(scope="session")
def oarlock_cluster(cluster):
    return cluster


@pytest.fixture
def start(oarlock_run, tmp_path):
    """Run some source, which has `oarlock`, `time` and a `core` client at hand."""
    numbers = itertools.count()

    def start(source, **options):
        path = tmp_path / f"handlers_{next(numbers)}.py"
        header = "import time, oarlock\nfrom kubernetes import client\ncore = client.CoreV1Api()\n"
        path.write_text(header + textwrap.dedent(source))
        return oarlock_run(path, **options)

    return start
