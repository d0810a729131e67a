import pytest

from keyed_queue.bench import Bench
from oarlock.common.queue.connection import connect


@pytest.fixture
def client(redis_url):
    with connect(redis_url, timeout=30) as client:
        yield client


@pytest.fixture
def bench(client):
    bench = Bench(client)
    yield bench
    bench.wipe()
