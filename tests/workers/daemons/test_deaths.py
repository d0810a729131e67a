"""A daemon that kills its process backs off, and its neighbours run."""

import random

import pytest

from oarlock.workers.daemons.deaths import next_launch
from support import eventually

RESTART = 2.0


def simulate(daemons, culprits, seconds):
    """`culprits` gives the seconds after its start at which each kills. Returns each death's time and the launches."""
    launches, deaths = [next_launch(None, None, 0.0)] * daemons, []
    while (death := min(launches[number].at + after for number, after in culprits.items())) < seconds:
        launches = [next_launch(launch, death, death + RESTART) for launch in launches]
        deaths.append((death, launches))
    return deaths


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("culprits", [{0: 1.0}, {0: 20.0}, {0: 0.5, 1: 8.0}], ids=str)
def test_the_culprits_come_to_back_off_alone(seed, culprits):
    random.seed(seed)
    deaths = simulate(200, culprits, 7200)
    late = [launches for at, launches in deaths if at > 3600]
    assert len(late) < 25 * len(culprits)
    for launches in late:
        assert all(launches[number].deaths > 5 for number in culprits)
    if len(culprits) == 1:
        assert all(launch.at == launch.noted for launches in late for launch in launches[1:])


def test_a_clean_move_or_a_single_death_delays_nothing():
    first = next_launch(None, None, 100.0)
    assert next_launch(first, 50.0, 101.0) == next_launch(None, None, 101.0)
    assert next_launch(first, 101.0, 103.0).at == 103.0


def test_a_daemon_that_ends_its_process_is_named_and_the_others_run(crd, fleet):
    widgets, names = crd(), [f"w{number}" for number in range(3)]
    source = """
    import os
    import oarlock
    from calllog import logged

    @oarlock.daemon(*$widgets)
    @logged
    def keep(name, stopped, **_):
        if name == "deadly" and not stopped.wait(0.5):
            os._exit(1)
        stopped.wait()
    """
    fleet.write(source, widgets=widgets)
    for name in [*names, "deadly"]:
        widgets.create(name)
    fleet.run()

    eventually(lambda: widgets.states() == {**dict.fromkeys(names, "Ready"), "deadly": "Retrying"}, timeout=150)
    assert "times in a row, each within" in str(widgets.annotations("deadly"))
    assert "Daemon 'keep' backs off for" in fleet.log
