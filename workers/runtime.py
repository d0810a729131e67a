"""What all passes in one process share."""

from dataclasses import dataclass, field

from oarlock.common.queue.claims import Claims
from oarlock.workers.indices.follower import Follower
from oarlock.workers.lease import Lease
from oarlock.workers.program.pace import Pace
from oarlock.workers.program.program import Program


@dataclass(frozen=True)
class Runtime:
    program: Program
    lease: Lease
    claims: Claims
    follower: Follower
    pace: Pace = field(default_factory=Pace)
