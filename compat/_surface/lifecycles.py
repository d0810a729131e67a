"""kopf's ways to order an object's handlers. Here they run in the order of declaration, each recorded on its own."""

import random
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from oarlock.kopf._surface.notices import no_effect

__all__ = [
    "all_at_once",
    "asap",
    "get_default_lifecycle",
    "one_by_one",
    "randomized",
    "set_default_lifecycle",
    "shuffled",
]

Lifecycle: TypeAlias = Callable[..., Sequence[Any]]


def all_at_once(handlers: Sequence[Any], **_: Any) -> Sequence[Any]:
    return handlers


def one_by_one(handlers: Sequence[Any], **_: Any) -> Sequence[Any]:
    return handlers[:1]


def asap(handlers: Sequence[Any], **_: Any) -> Sequence[Any]:
    return one_by_one(handlers)


def shuffled(handlers: Sequence[Any], **_: Any) -> Sequence[Any]:
    return random.sample(handlers, len(handlers))


def randomized(handlers: Sequence[Any], **_: Any) -> Sequence[Any]:
    return one_by_one(shuffled(handlers))


_default: Lifecycle = asap


def get_default_lifecycle() -> Lifecycle:
    return _default


def set_default_lifecycle(lifecycle: Lifecycle | None) -> None:
    global _default  # noqa: PLW0603
    _default = lifecycle or asap
    report(lifecycle)


def report(lifecycle: Lifecycle | None) -> None:
    if lifecycle not in (None, asap):
        no_effect("A lifecycle", "handlers run in the order of declaration, and one that waits holds up no other.")
