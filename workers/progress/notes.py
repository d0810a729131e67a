"""What one pass leaves in Redis for the next. All of it can be lost at the price of some repeated work."""

from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Any, NamedTuple, Self

import orjson

from oarlock.workers.progress.codec import Unreadable, record_from_json, record_to_json
from oarlock.workers.progress.outcome import Outcome
from oarlock.workers.progress.record import Record


class Interruption(NamedTuple):
    """A handler was running when its lock lapsed."""

    serial: int  # of the record that it was running on
    handler: str


class Edit(NamedTuple):
    """The inputs as they last changed, for timers with `idle=`."""

    digest: str
    at: float
    ticked: tuple[str, ...] = ()  # the timers that have run since


class Hold(NamedTuple):
    """No handler runs for now."""

    until: float
    reason: str
    crashed_on: str | None = None  # after crashes: the object as it was, since an edit ends such a hold


@dataclass(slots=True)
class Notes:
    record: Record | None = None  # with all its values; it restores an erased annotation
    pending: Outcome | None = None  # its write was refused, and comes before anything else
    pending_on: int = 0  # the record's serial when that was last tried

    unsure: bool = False  # a handler may have written through its own client since this body
    stale: bool = False  # even the runtime's own last write may be missing from this body
    interrupted: Interruption | None = None
    finalized: float = 0.0  # when our finalizer was added
    retry: int | None = None  # the serial of the record whose failures are to be tried again

    resumed: dict[str, str] = field(default_factory=dict)  # handler -> the generation in which it last ran
    poked: list[str] = field(default_factory=list)  # reconcilers that another object's change has made due
    ticks: dict[str, float | None] = field(default_factory=dict)  # timer or reconciler -> when next; None: not again
    edited: Edit | None = None
    sighted: list[str] | None = None  # [generation, version]: what the event handlers last saw
    linked: dict[str, list[Any]] = field(default_factory=dict)  # link -> [version passed on, the keys that it poked]
    link_failures: int = 0  # passes in a row that could not do that
    receipts: dict[str, dict[str, Any]] = field(default_factory=dict)  # child -> see applying.py

    stumbles: int = 0  # passes in a row that the API server or Redis has cut short
    crashes: int = 0  # the crashes that have had their back-off
    streak: int = 0  # passes in a row that left the object due again
    worked: float = 0.0  # when the last of them ended
    rapid: int = 0  # events in a row that came hard on the last
    hold: Hold | None = None
    restores: int = 0  # times in a row that our annotations had to be put back
    restored: float = 0.0  # the last of them

    def is_overtaken(self, stored: Record | None) -> bool:
        """Whether the pending outcome has been written after all: with no answer, or by a pass whose notes are lost."""
        if self.pending is None or stored is None or stored.serial <= self.pending_on:
            return False
        # A single write that got no answer may also have been another, such as that of `Processing`.
        ours, found = self.pending.entry, stored.entry(self.pending.handler)
        arrived = ours is not None and replace(found, baseline=ours.baseline, tried=ours.tried) == ours
        return arrived or stored.serial > self.pending_on + 1

    def encode(self) -> bytes:
        data = {name: value for name, value in zip(_FIELDS, _values(self), strict=True) if value}
        if self.record:
            data["record"] = record_to_json(self.record)
        if self.pending:
            data["pending"] = self.pending.to_json()
        if self.edited:
            data["edited"] = [self.edited.digest, self.edited.at, *self.edited.ticked]
        return orjson.dumps(data, default=list) if data else b""

    @classmethod
    def decode(cls, text: bytes) -> Self:
        """What a later release has added or changed is passed over."""
        if not text:
            return cls()
        data = {name: value for name, value in orjson.loads(text).items() if name in cls.__dataclass_fields__}
        try:
            if "record" in data:
                data["record"] = record_from_json(data["record"])
            if "pending" in data:
                data["pending"] = Outcome.from_json(data["pending"])
        except Unreadable:
            return cls(stale=True)
        if edited := data.get("edited"):
            data["edited"] = Edit(edited[0], edited[1], tuple(edited[2:]))
        if "interrupted" in data:
            data["interrupted"] = Interruption(*data["interrupted"])
        if "hold" in data:
            data["hold"] = Hold(*data["hold"])
        return cls(**data)


_FIELDS = tuple(Notes.__dataclass_fields__)
_values = attrgetter(*_FIELDS)
