"""Who is in the fleet, and what follows from that. Every process draws the same conclusions from the same roster."""

import hashlib
from dataclasses import dataclass, field
from typing import Self

import orjson

from oarlock.common.plan import ANY_LANE, SHARDS, Plan


@dataclass(frozen=True)
class Member:
    """A process that holds a lease."""

    replica: str  # its supervisor
    since: float  # when that started
    threads: int = 1
    plan: str = ""  # none for a standby or a job
    role: str = "worker"  # or "standby", "draining", "job"


@dataclass(frozen=True)
class Roster:
    version: int = 0
    members: dict[str, Member] = field(default_factory=dict)
    plans: dict[str, Plan] = field(default_factory=dict)  # oldest first
    shards: dict[str, str] = field(default_factory=dict)  # shard -> its owner

    @classmethod
    def decode(
        cls, version: bytes | None, workers: dict[bytes, bytes], plans: dict[bytes, bytes], shards: dict[bytes, bytes]
    ) -> Self:
        known = Member.__dataclass_fields__
        members = {
            worker.decode(): Member(**{name: value for name, value in orjson.loads(raw).items() if name in known})
            for worker, raw in workers.items()
        }
        by_age = sorted(members.values(), key=lambda member: (member.since, member.plan))
        ids = dict.fromkeys(member.plan for member in by_age if member.plan.encode() in plans)
        return cls(
            int(version or 0),
            members,
            {plan: Plan.decode(plans[plan.encode()]) for plan in ids},
            {shard.decode(): owner.decode() for shard, owner in shards.items()},
        )

    def generation(self, plan: str) -> str:
        """Changes when a plan's oldest replica goes. Objects that belong to no one process are resumed then."""
        replicas = [(member.since, member.replica) for member in self.members.values() if member.plan == plan]
        return min(replicas)[1] if replicas else ""

    def servers(self, kind: str) -> list[str]:
        """The plans that handle a kind while old and new code run together, oldest first.

        Those that have all the handlers there are for it; failing that, those with the same ones as the newest.
        """
        working = {member.plan for member in self.members.values() if member.role == "worker"}
        handlers = {
            id: set(plan.by_kind[kind].handlers)
            for id, plan in self.plans.items()
            if kind in plan.by_kind and id in working
        }
        if not handlers:
            return []
        everything = set().union(*handlers.values())
        wanted = everything if everything in handlers.values() else list(handlers.values())[-1]
        return [id for id, ids in handlers.items() if ids == wanted]

    def share(self, worker: str) -> set[str]:
        """The shards that a worker should own. A worker that joins or leaves moves little more than its own share."""
        workers = sorted(
            id for id, member in self.members.items() if member.role == "worker" and self._wants_shards(member.plan)
        )
        if worker not in workers:
            return set()
        # Rendezvous hashing, with a cap so that no worker gets much more than another.
        cap = -(-SHARDS // len(workers))
        load = dict.fromkeys(workers, 0)
        owners: dict[str, str] = {}
        bids = [(_weight(id, shard), id, str(shard)) for id in workers for shard in range(SHARDS)]
        for _, id, shard in sorted(bids):
            if shard not in owners and load[id] < cap:
                owners[shard] = id
                load[id] += 1
        return {shard for shard, owner in owners.items() if owner == worker}

    def stamps(self) -> dict[str, str]:
        """Who serves each lane. When a lane's stamp changes, its objects need a pass."""
        working = {id: member for id, member in self.members.items() if member.role == "worker"}
        stamps = {shard: f"{id} {working[id].plan}" for shard, id in self.shards.items() if id in working}
        if plans := sorted({member.plan for member in working.values()}):
            stamps[ANY_LANE] = " ".join(f"{plan}:{self.generation(plan)}" for plan in plans)
        return stamps

    def _wants_shards(self, id: str) -> bool:
        plan = self.plans.get(id)
        return plan is not None and (plan.affinity != "none" or any(kind.daemons for kind in plan.kinds))


def _weight(worker: str, shard: int) -> bytes:
    return hashlib.blake2b(f"{worker} {shard}".encode(), digest_size=8).digest()
