import pytest

from oarlock.common.plan import SHARDS
from support import eventually


@pytest.fixture
def spread():
    """Wait until the shards have settled on so many worker processes."""

    def wait(fleet, workers):
        store = fleet.store

        def settled():
            roster = store.roster()
            owners = set(roster.shards.values())
            in_place = all(roster.shards.get(shard) == id for id in owners for shard in roster.share(id))
            return len(roster.shards) == SHARDS and len(owners) == len(roster.members) == workers and in_place

        eventually(settled)

    return wait
