import pytest

from oarlock.common.queue.connection import connect
from support.queue import Bench, take


@pytest.fixture
def client(redis_url):
    with connect(redis_url, timeout=30) as client:
        yield client


@pytest.fixture
def bench(client):
    bench = Bench(client)
    yield bench
    bench.wipe()


@pytest.fixture
def worker(bench):
    return bench.worker()


@pytest.fixture
def claim(bench, worker):
    """The object `uid-a`, locked at version 5."""
    bench.push("uid-a", 5)
    [claim] = take(worker)
    return claim
