"""The interface of kopf, on the engine of Oarlock."""

from typing import Any

from oarlock.workers.dialect import Dialect


def install() -> None: ...


def imported() -> bool:
    return False


def dialect(flags: Any) -> Dialect:
    return Dialect()
