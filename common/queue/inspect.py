"""What Redis says about the whole fleet, for metrics, health and status. Ages are seconds, by Redis's clock."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import orjson
import rq

from oarlock.common.plan import SHARDS
from oarlock.common.queue.intake import WatchStatus, decode_watches
from oarlock.common.queue.keys import Keys
from oarlock.common.queue.roster import Member, Roster
from oarlock.common.queue.store import Store
from oarlock.common.queue.tickets import TicketQueue

TROUBLE = ("Waiting", "Retrying", "Failed")
STATES = ("Ready", "Processing", *TROUBLE)


class RunningPass(NamedTuple):
    kind: str
    name: str
    worker: str
    handler: str  # empty in the pass's first second
    age: float


class Trouble(NamedTuple):
    """An object that waits or fails."""

    kind: str
    name: str
    state: str
    reason: str
    since: float  # Unix time


class JobQueue(NamedTuple):
    queued: int
    started: int
    failed: int
    workers: int


@dataclass(frozen=True)
class Work:
    depth: int = 0  # objects that are due and not claimed
    oldest_due: float = 0.0
    scheduled: int = 0
    locked: int = 0
    passes: list[RunningPass] = field(default_factory=list)  # the oldest thousand
    objects: dict[str, dict[str, int]] = field(default_factory=dict)  # by kind and state
    jobs: dict[str, JobQueue] = field(default_factory=dict)


@dataclass(frozen=True)
class Fleet:
    now: float  # Unix time
    known: bool  # whether any process has used this name since Redis was last empty
    paused_for: float | None
    held_for: float  # how much longer claims wait after a new epoch
    lapsed_locks: int
    watcher: str | None
    watches: list[WatchStatus]
    roster: Roster
    members: dict[str, Member]  # those of the roster whose leases last: with nobody left, nobody removes the rest
    work: Work  # empty unless asked for

    @property
    def shards(self) -> tuple[int, int]:
        """How many have a live owner, and how many the operator needs."""
        plans = self.roster.plans.values()
        if any(plan.affinity == "single" for plan in plans):
            needed = 1
        else:
            needed = SHARDS * any(plan.affinity != "none" or any(k.daemons for k in plan.kinds) for plan in plans)
        owned = sum(owner in self.members for owner in self.roster.shards.values())
        return owned, max(owned, needed)

    @property
    def missing(self) -> list[str]:
        """The selectors for which the cluster has no kind."""
        return sorted({selector for plan in self.roster.plans.values() for selector in plan.missing})

    def silence(self, watch: WatchStatus) -> float:
        return max(self.now - watch.alive_at, 0.0)


def read_fleet(store: Store, *, work: bool = True) -> Fleet:
    """Without `work`, the cost does not depend on the number of objects."""
    raw = orjson.loads(store.run("survey", {"work": work}))
    roster, epoch, now = store.roster(), raw["epoch"], raw["now"]
    return Fleet(
        now=now / 1000,
        known="id" in epoch,
        paused_for=(now - float(epoch["paused"])) / 1000 if "paused" in epoch else None,
        held_for=max(float(epoch.get("hold_until", 0)) - now, 0) / 1000,
        lapsed_locks=int(epoch.get("lapsed", 0)),
        watcher=raw.get("leader"),
        watches=decode_watches(raw.get("watches", "[]")) if "leader" in raw else [],
        roster=roster,
        members={id: roster.members[id] for id in sorted(raw["leased"]) if id in roster.members},
        work=_work(store, raw, roster) if work else Work(),
    )


def read_trouble(store: Store) -> list[Trouble]:
    """The objects that wait or fail: the worst state first, and within it the oldest. Redis is read in small steps."""
    found = []
    for key, text in dict(store.redis.hscan_iter(store.keys.trouble, count=2000)).items():
        row = orjson.loads(text.decode(errors="replace"))
        kind = key.decode().partition("/")[0]
        found.append(Trouble(kind, row["name"], row["state"], row.get("reason") or "", row["since"] / 1000))
    return sorted(found, key=lambda trouble: (-STATES.index(trouble.state), trouble.since, trouble.name))


def operators(store: Store) -> list[str]:
    """The names of all the operators that use this Redis."""
    keys = store.redis.scan_iter(Keys.of("*").epoch, count=5000)
    return sorted({key.decode().split(":")[1] for key in keys if key.count(b":") == 2})


def set_paused(store: Store, paused: bool) -> bool:
    """Returns whether that is a change."""
    return bool(store.run("pause", {"paused": paused}))


def _work(store: Store, raw: Any, roster: Roster) -> Work:
    now, queue, states = raw["now"], raw["queue"], list(raw["states"])
    objects = {kind: dict.fromkeys(STATES, 0) for plan in roster.plans.values() for kind in plan.by_kind}
    for label, count in zip(states[::2], states[1::2], strict=True):
        kind, _, state = label.rpartition(" ")
        objects.setdefault(kind, dict.fromkeys(STATES, 0))[state] = int(count)
    passes = [
        RunningPass(p["kind"], p.get("name", ""), p.get("owner", ""), p.get("slow", ""), (now - p["since"]) / 1000)
        for p in raw["passes"]
    ]
    return Work(
        depth=queue["depth"],
        oldest_due=(now - queue["oldest"]) / 1000,
        scheduled=queue["scheduled"],
        locked=queue["locked"],
        passes=passes,
        objects=dict(sorted(objects.items())),
        jobs=_jobs(store, now / 1000),
    )


def _jobs(store: Store, now: float) -> dict[str, JobQueue]:
    prefix = f"{rq.Queue.redis_queue_namespace_prefix}{store.operator}."
    keys = sorted(key.decode() for key in store.redis.smembers(rq.Queue.redis_queues_keys))
    found = {}
    for name in (key.removeprefix(prefix) for key in keys if key.startswith(prefix)):
        queue = TicketQueue(store, name).rq
        workers = rq.Worker.all_keys(queue=queue)  # the dead among them have lost their own keys
        with store.redis.pipeline(transaction=False) as pipe:  # RQ's own counts would also clean up, which writes
            pipe.llen(queue.key)
            for registry in (queue.started_job_registry, queue.failed_job_registry):
                pipe.zcount(registry.key, now, "+inf")  # the score is when an entry runs out
            queued, started, failed = pipe.execute()
        found[name] = JobQueue(queued, started, failed, store.redis.exists(*workers) if workers else 0)
    return found
