"""`python mutant.py MUTATION ARGS...` is `oarlock ARGS...` with one safeguard cut out of the queue's scripts."""

import runpy
import sys

from oarlock.common.queue.store import Store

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


if __name__ == "__main__":
    if (mutation := sys.argv.pop(1)) != "none":
        Store.source = mutated(Store.source, mutation)
    runpy.run_module("oarlock", run_name="__main__")
