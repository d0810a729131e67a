"""Where the tests' shared Redis comes from."""

import contextlib
import functools

import docker

from oarlock.sandbox.redis import RedisServer


@functools.cache
def docker_answers():
    try:
        with contextlib.closing(docker.from_env(timeout=3)) as client:
            return client.ping()
    except (docker.errors.DockerException, OSError):
        return False


@contextlib.contextmanager
def shared_redis():
    """Give the URL of a Redis: in a container where a Docker engine answers, else the local program."""
    if not docker_answers():
        with RedisServer() as server:
            yield server.url
        return

    from testcontainers.community.redis import RedisContainer  # slow to load, and of no use without an engine

    container = RedisContainer("redis:7-alpine")
    container.ports = {"6379": ("127.0.0.1", None)}  # Docker's default is every interface
    with container:
        yield f"redis://127.0.0.1:{container.get_exposed_port(6379)}"
