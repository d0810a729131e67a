"""How many objects a process claims at once."""

import pytest

from oarlock.workers.limiter import ClaimLimiter


class Process:
    def __init__(self, cpu_per_pass):
        self.limiter = ClaimLimiter()
        self.run(cpu_per_pass, 100)

    def run(self, cpu_per_pass, count):
        for _ in range(count):
            self.limiter.note(cpu_per_pass)


def test_light_passes_fill_every_thread():
    process = Process(0.002)
    assert [process.limiter.portion(free) for free in (32, 32, 1, 0)] == [32, 32, 1, 0]


@pytest.mark.parametrize(("cpu", "free", "portion"), [(0.012, 32, 6), (0.012, 3, 3), (0.03, 32, 2), (60, 32, 1)])
def test_passes_that_compute_come_in_portions(cpu, free, portion):
    process = Process(cpu)
    assert [process.limiter.portion(free) for _ in range(3)] == [portion] * 3


def test_one_long_pass_is_soon_forgotten():
    process = Process(0.002)
    process.run(3600, 1)
    process.run(0.002, 10)
    assert process.limiter.portion(32) == 32
