"""A Redis primary and replica under a Sentinel, which knows each only by the relay in front of it."""

import contextlib

import redis

from oarlock.common.queue.connection import connect
from oarlock.sandbox.redis import RedisServer
from support import Relay, eventually


class Node:
    def __init__(self, stack):
        self.server = stack.enter_context(RedisServer(args=["--repl-diskless-sync-delay", "0"]))
        self.relay = stack.enter_context(Relay(self.server.url))

    @property
    def client(self):
        return connect(self.server.url, timeout=30)

    def follow(self, primary):
        self.client.config_set("replica-announce-port", self.relay.port)
        self.client.replicaof("127.0.0.1", primary.relay.port)


class Replicated:
    def __init__(self, stack):
        self.primary, self.replica = Node(stack), Node(stack)
        self.replica.follow(self.primary)
        config = (
            f"sentinel monitor main 127.0.0.1 {self.primary.relay.port} 1\n"
            f"sentinel known-replica main 127.0.0.1 {self.replica.relay.port}\n"
        )
        self._sentinel = stack.enter_context(RedisServer(sentinel=config))
        self.url = f"redis+sentinel://127.0.0.1:{self._sentinel.port}/main"

    def hold_back_replica(self):
        """Let the replica catch up, then keep it from logging in to the primary."""
        eventually(lambda: self.replica.client.info("replication")["master_link_status"] == "up")
        self.replica.client.config_set("masteruser", "nobody", "masterauth", "wrong")
        self.replica.client.client_kill_filter(_type="master")

    def fail_over(self):
        """Kill the primary and have the Sentinel promote the replica. The dead one comes back as the new replica."""
        sentinel = connect(self._sentinel.url, timeout=30)

        def promoted():
            if sentinel.sentinel_masters()["main"]["port"] == self.replica.relay.port:
                return True
            with contextlib.suppress(redis.ResponseError):  # it is under way, or has yet to hear from the replica
                sentinel.execute_command("SENTINEL", "FAILOVER", "main")
            return False

        self.primary.server.stop()
        eventually(promoted)
        self.primary, self.replica = self.replica, self.primary
        self.primary.client.config_set("masteruser", "", "masterauth", "")
        self.replica.server.start()
        self.replica.follow(self.primary)
