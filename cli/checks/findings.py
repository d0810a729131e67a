"""What one of `doctor`'s checks comes to."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    """One result, with its cure if it has one."""

    level: Literal["ok", "skipped", "warning", "error"]
    text: str
    cure: str = ""
