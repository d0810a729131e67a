import pytest
import redis
import rq


@pytest.fixture
def client(fleet):
    with redis.Redis.from_url(fleet.redis_url) as client:
        yield client


@pytest.fixture
def slow(client, name):
    """What RQ knows of the operator's queue `slow`."""
    return rq.Queue(f"{name}.slow", connection=client, serializer="json")
