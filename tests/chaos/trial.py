"""One run: load and faults, then calm, then the verdict."""

import random
import time
from collections import Counter
from dataclasses import dataclass

from chaos import faults
from chaos.checker import Checker, History, Violation
from chaos.workload import Workload

JOB_RISKS = {*faults.JOB_FAULTS, faults.flush_redis, faults.restart_redis, faults.fail_over_redis}
JOB_RISKS |= {faults.cut_redis, faults.delay_redis}


@dataclass
class Verdict:
    violations: list
    figures: dict

    def __str__(self):
        lines = [f"{name}: {value}" for name, value in self.figures.items()]
        return "\n".join([*lines, *(f"VIOLATION, {rule}: {detail}" for rule, detail in self.violations[:40])])


def run(stage, *, seed, seconds=0, rounds=1, pause=(0.5, 3), rate=10, objects=40, patience=120, say=print):
    """Inject every fault once a round, in a random order, for at least so many rounds and seconds."""
    choose, history = random.Random(seed), History(stage.lease, jobs="jobs" in stage.hosts)
    deck = faults.FAULTS + (faults.JOB_FAULTS if history.jobs else [])
    injected, exits, hand, began = Counter(), [], [], time.monotonic()
    with Workload(stage.widgets, seed, rate=rate, objects=objects) as workload:
        while injected.total() < rounds * len(deck) or time.monotonic() - began < seconds:
            time.sleep(choose.uniform(*pause))
            if rounds:
                hand = hand or choose.sample(deck, len(deck))
                if hand[-1] not in faults.JOB_FAULTS:
                    stage.aim()
                fault, at = hand.pop(), time.time()
                say(f"{at:.3f} {fault.__name__}")
                fault(stage, choose, history)
                injected[fault.__name__] += 1
                if fault in JOB_RISKS:
                    history.job_risks.append((at, time.time() + stage.lease))
            exits += restart_exited(stage)

    calm = time.monotonic()
    while True:
        checker = _checker(stage, history)
        violations = checker.violations()
        settling = any(rule in ("last state", "deletion", "leftover") for rule, _ in violations)
        if not settling or time.monotonic() - calm > patience:
            break
        time.sleep(1)
    living = stage.living()
    figures = {
        "seed": seed,
        "seconds under load": round(calm - began),
        "faults": f"{injected.total()} of {len(injected)} kinds",
        **workload.made,
        "handler calls": len(checker.calls),
        "of them in RQ jobs": sum(call.handler == "exported" for call in checker.calls),
        "calls cut short": sum(call.end is None and call.pid not in living for call in checker.calls),
        "repeats after an interruption": len(checker.repeats),
        "calls begun on thawing": len(checker.late),
        "unnoticed reverts": len(checker.unnoticed_reverts),
        "seconds to settle": round(time.monotonic() - calm, 1),
        "violations": len(violations + exits),
    }
    return Verdict(violations + exits, figures)


def restart_exited(stage):
    for role, host in list(stage.hosts.items()):
        if not host.running:
            yield Violation("exit", f"{role} gave up: {host.log[-500:]}")
            stage.replace(role)


def _checker(stage, history):
    # In this order, so that the log explains all that the cluster shows, and a process that just died is no survivor.
    objects = stage.widgets.list()
    redis = stage.redis_text()
    log = stage.fleet.calls(finished=None)
    return Checker(log, history, objects=objects, redis=redis, living=stage.living())
