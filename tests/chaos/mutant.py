"""`python mutant.py MUTATION ARGS...` is `oarlock ARGS...` with one safeguard cut out, or with `none`.

CHAOS_AUDIT_PERIOD sets the seconds between the watcher's audits.
"""

import os
import runpy
import sys

from oarlock.common.kube.api import Api
from oarlock.common.kube.errors import NotServed
from oarlock.common.queue.intake import Intake
from oarlock.common.queue.store import Store
from oarlock.watcher import audit

MUTATIONS = {
    "lock": {
        "push": ("if not o.lock then\n      enqueue(key, o.pin or lane", "if true then enqueue(key, o.pin or lane"),
        "exchange": ("if o.lock or (", "if ("),
    },
    "dirty-mark": {"push": ("append(set, 'dirty', 1)", "")},
    "token": {"join": ("o.lock ~= tokens[key]", "not tokens[key]")},
}


def mutated(source, mutation):
    """Wrap `Store.source`."""

    def wrapper(store, script):
        text = source(store, script)
        if script in MUTATIONS[mutation]:
            old, new = MUTATIONS[mutation][script]
            assert text.count(old) == 1, f"{script}.lua no longer has {old!r}"
            text = text.replace(old, new)
        return text

    return wrapper


def _strand_objects():
    """Objects stay in a lane that nobody serves any more."""
    assert Intake.rehome
    Intake.rehome = lambda *_, **__: None


def _take_unserved_for_gone():
    """A 404 for a kind's version counts as the object's absence."""
    real = Api.get

    def get(*args, **kwargs):
        try:
            return real(*args, **kwargs)
        except NotServed:
            return None

    Api.get = get


_PATCHES = {"none": lambda: None, "rehome": _strand_objects, "not-served": _take_unserved_for_gone}

if __name__ == "__main__":
    if (mutation := sys.argv.pop(1)) in _PATCHES:
        _PATCHES[mutation]()
    else:
        Store.source = mutated(Store.source, mutation)
    audit.PERIOD = float(os.environ.get("CHAOS_AUDIT_PERIOD", audit.PERIOD))
    runpy.run_module("oarlock", run_name="__main__")
