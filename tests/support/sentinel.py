"""A real Redis primary and replica under a Sentinel."""

import contextlib

import redis

from oarlock.common.queue.connection import connect
from oarlock.sandbox.redis import RedisServer
from support.waiting import eventually


class SentinelSet:
    """A context manager. `.url` is for clients; `.primary`, `.replica` and `.sentinel` are `RedisServer`s."""

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            self.primary = stack.enter_context(RedisServer(args=["--repl-diskless-sync-delay", "0"]))
            self.replica = stack.enter_context(RedisServer(args=["--replicaof", "127.0.0.1", str(self.primary.port)]))
            eventually(lambda: connect(self.replica.url).info()["master_link_status"] == "up")
            config = f"sentinel monitor main 127.0.0.1 {self.primary.port} 1\n"
            self.sentinel = stack.enter_context(RedisServer(sentinel=config))
            self.url = f"redis+sentinel://127.0.0.1:{self.sentinel.port}/main"
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def fail_over(self):
        """Have the Sentinel promote the replica, and swap `.primary` and `.replica`. The old primary lives on."""
        sentinel = connect(self.sentinel.url)

        def accepted():
            with contextlib.suppress(redis.ResponseError):  # it has not found the replica yet
                return sentinel.execute_command("SENTINEL", "FAILOVER", "main")

        eventually(accepted)
        eventually(lambda: sentinel.sentinel_masters()["main"]["port"] == self.replica.port)
        self.primary, self.replica = self.replica, self.primary
