"""Which handlers this process has found to be quick."""

SLOW = 1.0
"""Seconds from which a call counts as slow."""

_FORGIVEN_AFTER = 5  # quick calls in a row


class Pace:
    """Handlers are known by kind and id. A sample that is lost in a race between threads does no harm."""

    def __init__(self) -> None:
        self._doubts: dict[tuple[str, str], int] = {}  # the quick calls that it takes yet to count as quick

    def note(self, kind: str, handler: str, seconds: float) -> None:
        doubts = self._doubts.get((kind, handler), 0)
        self._doubts[kind, handler] = _FORGIVEN_AFTER if seconds >= SLOW else max(doubts - 1, 0)

    def is_quick(self, kind: str, handler: str) -> bool:
        """False before its first call has ended."""
        return self._doubts.get((kind, handler)) == 0
