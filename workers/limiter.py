"""How many objects a process claims, given the CPU that its passes take."""

import sys

_PORTION = 0.075  # seconds of computing that are claimed at a time
_WEIGHT = 0.1  # of the latest pass in the mean


class ClaimLimiter:
    """Threads that compute share the GIL. More of them finish nothing sooner, and hold what others could handle.

    So passes that compute are claimed a few at a time, and each claim waits its turn for the GIL. Those that mostly
    block, or compute without the GIL, still fill every thread.
    """

    def __init__(self) -> None:
        self._mean = _PORTION / 4  # a guess, which makes the first claims careful

    def note(self, cpu_seconds: float) -> None:
        """After a pass, from its thread: a sample that is lost in a race does no harm."""
        self._mean += (min(cpu_seconds, _PORTION) - self._mean) * _WEIGHT

    def portion(self, free_threads: int) -> int:
        if self._mean < sys.getswitchinterval():
            return free_threads
        return min(max(int(_PORTION / self._mean), 1), free_threads)
