"""How many objects a process claims at once."""

import threading

import pytest

from oarlock.workers.limiter import ClaimLimiter, gil_is_crowded
from support import eventually


class Process:
    def __init__(self, cpu_per_pass):
        self.now, self.crowded = 0.0, False
        self.limiter = ClaimLimiter(lambda: self.crowded, lambda: self.now)
        self.run(cpu_per_pass, 100)

    def run(self, cpu_per_pass, count):
        for _ in range(count):
            self.limiter.note(cpu_per_pass)


def test_light_passes_fill_every_thread_however_crowded_the_gil():
    process = Process(0.002)
    process.crowded = True
    assert [process.limiter.portion(free) for free in (32, 32, 1, 0)] == [32, 32, 1, 0]


@pytest.mark.parametrize(("cpu", "free", "portion"), [(0.012, 32, 6), (0.012, 3, 3), (0.03, 32, 2), (60, 32, 1)])
def test_passes_that_compute_come_in_portions_for_as_long_as_the_gil_has_room(cpu, free, portion):
    process = Process(cpu)
    assert [process.limiter.portion(free) for _ in range(3)] == [portion] * 3


def test_a_crowded_gil_slows_claims_and_never_stops_them():
    process = Process(0.03)
    process.crowded, portions = True, []
    for _ in range(5):
        portions.append(process.limiter.portion(32))
        process.now += 0.06
    assert portions == [2, 0, 2, 0, 2]


def test_one_long_pass_is_soon_forgotten():
    process = Process(0.002)
    process.run(3600, 1)
    process.run(0.002, 10)
    assert process.limiter.portion(32) == 32


def test_threads_that_compute_crowd_the_gil():
    stop = threading.Event()

    def compute():
        while not stop.is_set():
            sum(range(1000))

    threads = [threading.Thread(target=compute) for _ in range(4)]
    for thread in threads:
        thread.start()
    try:
        eventually(gil_is_crowded)
    finally:
        stop.set()
        for thread in threads:
            thread.join()
    eventually(lambda: not gil_is_crowded())
