"""How many objects a process claims, given the CPU that its passes take."""

import sys
import time
from collections.abc import Callable

_PORTION = 0.075  # seconds of computing that are claimed at a time
_LONGEST_PAUSE = 0.1  # so that threads which compute for minutes keep nothing from starting
_WEIGHT = 0.1  # of the latest pass in the mean


def gil_is_crowded() -> bool:
    """Whether this thread, having let go of the GIL, waits for the turns of two others or more."""
    began = time.monotonic()
    time.sleep(0.0001)
    return time.monotonic() - began > 1.5 * sys.getswitchinterval()


class ClaimLimiter:
    """Threads that compute share the GIL. More of them finish nothing sooner, and hold what others could handle.

    So passes that compute are claimed a few at a time, and seldom while the GIL is crowded. Those that mostly
    block, or compute without the GIL, still fill every thread.
    """

    def __init__(
        self, crowded: Callable[[], bool] = gil_is_crowded, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._crowded = crowded
        self._clock = clock
        self._mean = _PORTION / 4  # a guess, which makes the first claims careful
        self._claimed_at = clock() - _LONGEST_PAUSE

    def note(self, cpu_seconds: float) -> None:
        """After a pass, from its thread: a sample that is lost in a race does no harm."""
        self._mean += (min(cpu_seconds, _PORTION) - self._mean) * _WEIGHT

    def portion(self, free_threads: int) -> int:
        if self._mean < sys.getswitchinterval() or not free_threads:
            return free_threads
        if self._clock() - self._claimed_at < _LONGEST_PAUSE and self._crowded():
            return 0
        self._claimed_at = self._clock()
        return min(max(int(_PORTION / self._mean), 1), free_threads)
