"""The servers and the fleet of one run."""

import contextlib
import sys
from pathlib import Path

import psutil

from oarlock.common.queue.keys import Keys
from support import Fleet, Kube, KubeError, Relay, eventually, unique
from support.replicated import Replicated

_HERE = Path(__file__).parent


class _MutantFleet(Fleet):
    mutation = None

    def spawn(self, command, **options):
        if self.mutation:
            command = [sys.executable, _HERE / "mutant.py", self.mutation, *command[command.index("oarlock") + 1 :]]
        return super().spawn(command, **options)


class Stage:
    """Two watchers, three worker processes under two supervisors, and perhaps RQ workers. All go through relays."""

    def __init__(self, stack, cluster, directory, *, lease, jobs=False, mutation=None):
        self.cluster, self.lease = cluster, lease
        self.target = self._decoy = None  # see `aim`
        self.redis = Replicated(stack)
        self.api_relay = stack.enter_context(Relay(cluster))
        self.fleet = _MutantFleet(
            directory, name=unique("chaos"), kubeconfig=self.api_relay.kubeconfig, redis_url=self.redis.url
        )
        stack.enter_context(self.fleet)
        self.fleet.mutation = mutation
        self.keys = Keys.of(self.fleet.name)
        self._commands = self._install(Kube(cluster), jobs)
        self.hosts = {role: start() for role, start in self._commands.items()}
        for role in ("worker-1", "worker-2"):
            self.hosts[role].wait_for_log("Handling ", timeout=120)

    def _install(self, kube, jobs):
        """Install the kind and the code, and return the function that starts each command."""
        fleet, lease = self.fleet, self.lease
        self.widgets = kube.crd(namespace=kube.namespace())
        fleet.namespace = self.widgets.namespace
        fleet.files = [fleet.write((_HERE / "handlers.py").read_text())]
        fleet.env = {"CHAOS_GROUP": self.widgets.group, "CHAOS_JOBS": "yes" if jobs else None}
        commands = {
            "watcher-1": lambda: fleet.watcher(lease=lease),
            "watcher-2": lambda: fleet.watcher(lease=lease),
            "worker-1": lambda: fleet.worker(lease=lease, processes=2, threads=4),
            "worker-2": lambda: fleet.worker(lease=lease, processes=1, threads=4),
        }
        if jobs:
            commands["jobs"] = lambda: fleet.start("jobs", lease=lease, processes=2, queue="exports", namespace=None)
        return commands

    def replace(self, role):
        """Kill a command with all its processes, and start it again."""
        self.hosts[role].kill()
        self.hosts[role] = self._commands[role]()

    def decoy(self, **spec):
        """Make an object whose handlers are slow, in place of the last such, and return its name."""
        with contextlib.suppress(KubeError):
            if self._decoy:
                self.widgets.delete_as_seen(self._decoy)
        self._decoy = unique("decoy")
        eventually(lambda: self._created({"edit": 0, "size": 0, "zone": 0, "slow": True, **spec}))
        return self._decoy

    def _created(self, spec):
        with contextlib.suppress(KubeError):  # an API server that has just started may not serve the kind yet
            return self.widgets.find(self._decoy) or self.widgets.create(self._decoy, spec=spec)

    def aim(self):
        """Start a slow call, so that the next fault has one to interrupt. A fleet that is still down is not awaited."""
        name, self.target = self.decoy(), None
        with contextlib.suppress(AssertionError):
            self.target = eventually(lambda: self.fleet.calls("created", name, finished=None), 1)[-1].pid

    def active_watcher(self):
        def role():
            pid = int((self.redis.primary.client.get(self.keys.leader) or b"-0-").split(b"-")[-2])
            return next((role for role, host in self.hosts.items() if pid in (host.pid, *host.children())), None)

        return eventually(role, message="a watcher leads")

    def living(self):
        pids = set()
        for pid in (pid for host in self.hosts.values() for pid in host.children()):
            with contextlib.suppress(psutil.NoSuchProcess):
                if psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                    pids.add(pid)
        return pids

    def redis_text(self):
        """Each key that does not expire by itself, with its contents. RQ's own keys are not ours to judge."""
        client, found = self.redis.primary.client, {}
        readers = {b"hash": client.hgetall, b"set": client.smembers, b"zset": lambda key: client.zrange(key, 0, -1)}
        for key in client.scan_iter(f"oarlock:{self.fleet.name}:*", count=1000):
            if client.ttl(key) == -1 and key.decode() != self.keys.cluster:  # its UIDs are the cluster's
                read = readers.get(client.type(key))
                found[key.decode()] = repr(read(key)) if read else ""
        return found
