"""One run: steps of changes with a verdict at rest after each, and a wipe of Redis at the end."""

import random
import time
from collections import Counter
from typing import NamedTuple

from chaos import faults
from chaos.checker import Violation
from chaos.trial import JOB_RISKS, Verdict, restart_exited
from chaos.world.changes import CHANGES
from chaos.world.checker import LASTING, WorldChecker
from chaos.world.stage import AUDIT_PERIOD

_FAULTS = faults.FAULTS + faults.JOB_FAULTS
_PATIENCE = 60  # seconds that the fleet has to come to rest


class Step(NamedTuple):
    """Changes and faults that follow each other with no rest between them."""

    actions: list
    quiet: bool = False  # the users stop before the last action, so that no edit makes up for what that one missed


def random_steps(seed, seconds, only=None):
    """Deal the changes in shuffled rounds, one or two to a step. Every third step has a fault too."""
    choose, deadline = random.Random(seed), time.monotonic() + seconds
    changes = _rounds(choose, [change for change in CHANGES if not only or change.__name__ in only])
    mishaps = _rounds(choose, [fault for fault in _FAULTS if not only or fault.__name__ in only])
    while time.monotonic() < deadline:
        actions = [next(changes) for _ in range(choose.choice([1, 1, 2]))]
        if choose.random() < 1 / 3:
            actions.insert(choose.randrange(len(actions) + 1), next(mishaps))
        yield Step(list(filter(None, actions)), quiet=choose.random() < 0.5)


def _rounds(choose, deck):
    while True:
        yield from choose.sample(deck, len(deck)) or [None]


class Trial:
    def __init__(self, world, *, seed, say=print):
        self._world, self._seed, self._say = world, seed, say
        self._random = random.Random(seed)
        self._done, self._rests, self._sight = Counter(), [], None

    def run(self, steps, patience=_PATIENCE):
        """Stop at the first rest that breaks a rule, since all later ones would be judged on spoilt ground."""
        began = time.monotonic()
        self._world.users.populate(self._random)
        violations = self._rest()
        for step in () if violations else steps:
            if violations := self._take(step) or self._rest(patience):
                break
        violations = violations or self._wipe()
        figures = {
            "seed": self._seed,
            "seconds": round(time.monotonic() - began),
            "changes": self._count(lambda action: action not in _FAULTS),
            "faults": self._count(lambda action: action in _FAULTS),
            **self._world.users.made,
            "handler calls": len(WorldChecker(self._sight, self._world.history).calls),
            "verdicts at rest": len(self._rests),
            "most seconds to come to rest": round(max(self._rests), 1),
            "violations": len(violations),
        }
        return Verdict(violations, figures)

    def _count(self, wanted):
        counts = [count for action, count in self._done.items() if wanted(action)]
        return f"{sum(counts)} of {len(counts)} kinds"

    def _take(self, step):
        world = self._world
        world.fleet.shut("rest")
        world.users.busy = True
        time.sleep(0.2)
        world.take_snapshot()
        for number, action in enumerate(step.actions, 1):
            # A source of its own, so that what one action draws does not move the choices of the next.
            choose = random.Random(self._random.random())
            time.sleep(choose.uniform(0.5, 1.5))
            if step.quiet and number == len(step.actions):
                world.users.pause()
            try:
                self._act(action, choose)
            except AssertionError as error:
                return [Violation("stuck", f"{action.__name__}: {error}")]
        time.sleep(0 if step.quiet else 1)
        return []

    def _act(self, action, choose):
        world, at = self._world, time.time()
        if action in faults.JOB_FAULTS and "jobs" not in world.hosts:
            return
        self._say(f"{at:.3f} {action.__name__}{'' if world.users.busy else ', with no load'}")
        if action in _FAULTS:
            if action not in faults.JOB_FAULTS:
                world.aim()
            action(world, choose, world.history)
        elif choice := action(world, choose):
            self._say(f"{time.time():.3f}   {choice}")
        if action in JOB_RISKS:
            world.history.job_risks.append((at, time.time() + world.lease))
        self._done[action] += 1

    def _rest(self, patience=_PATIENCE, *, before_wipe=None, at_least=0):
        """Look until every rule holds, one is broken for good, or patience runs out."""
        world, began, sight = self._world, time.monotonic(), None
        world.users.pause()
        world.fleet.open("rest")
        while True:
            self._sight = sight = world.look(sight)
            violations = [*restart_exited(world), *WorldChecker(sight, world.history, before_wipe).violations()]
            waited = time.monotonic() - began
            lasting = any(rule in (*LASTING, "exit") for rule, _ in violations)
            if lasting or (waited > patience if violations else waited >= at_least):
                break
            time.sleep(0.4)
        self._rests.append(waited)
        self._say(f"{time.time():.3f} {'NOT ' if violations else ''}at rest after {waited:.1f} s")
        if violations:
            world.keep(sight)
        return violations

    def _wipe(self):
        """Let an audit pass first, since the wipe would take away what it has yet to find."""
        if violations := self._rest(at_least=2 * AUDIT_PERIOD):
            return violations
        self._say(f"{time.time():.3f} the final wipe")
        before = self._sight
        faults.flush_redis(self._world, self._random, self._world.history)
        return self._rest(before_wipe=before)
