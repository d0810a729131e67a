"""Reading the log that handlers write through `calllog`."""

import dataclasses
import json
from collections import defaultdict


@dataclasses.dataclass
class Call:
    id: str = dataclasses.field(repr=False)
    handler: str
    name: str | None
    namespace: str | None
    uid: str | None
    version: int | None
    spec: dict | None
    retry: int | None
    pid: int
    start: float
    values: dict
    end: float | None = None  # None while it runs, and for ever if its process died
    error: str | None = None

    def __getitem__(self, key):
        return self.values[key]


def read_calls(path):
    """Return all calls, in the order of their starts."""
    entries = defaultdict(dict)
    for line in path.read_bytes().split(b"\n")[:-1]:  # the last piece is empty, or still being written
        entry = json.loads(line)
        entries[entry["id"]].update(entry)
    return sorted((Call(**entry) for entry in entries.values()), key=lambda call: call.start)


def overlaps(calls):
    """Return the pairs of finished calls that ran on one object at the same time. Instants do not count."""
    pairs, running = [], defaultdict(list)
    for call in sorted(calls, key=lambda call: call.start):
        if call.uid and call.end is not None and call.end > call.start:
            earlier = [other for other in running[call.uid] if other.end > call.start]
            pairs += [(other, call) for other in earlier]
            running[call.uid] = [*earlier, call]
    return pairs
