"""Errors and sub-handlers. An object's `case` label picks its handlers."""

import kopf
from witness import GROUP, note, seen

TRIALS = (GROUP, "v1", "trials")


@kopf.on.startup()
def hurry(settings, **_):
    settings.execution.default_backoff = 0.1


def failing(case, error, times=99, **options):
    @kopf.on.create(*TRIALS, id=case, labels={"case": case}, **options)
    def handler(name, retry, patch, **_):
        note("tried", name, retry)
        patch.status["tries"] = retry + 1
        if retry < times:
            raise error
        return "succeeded"


failing("temporary", kopf.TemporaryError("not yet", delay=0.1), times=2)
failing("arbitrary", ValueError("oops"), times=2)
failing("permanent", kopf.PermanentError("never"))
failing("retries", ValueError("oops"), retries=3, backoff=0.1)
failing("timeout", kopf.TemporaryError("much later", delay=600), timeout=300)
failing("ignored", ValueError("oops"), errors=kopf.ErrorsMode.IGNORED)
failing("strict", ValueError("oops"), errors=kopf.ErrorsMode.PERMANENT)


@kopf.on.create(*TRIALS, labels={"case": "corrected"})
@kopf.on.update(*TRIALS, labels={"case": "corrected"})
def corrected(name, spec, reason, **_):
    note("tried", name, reason)
    if not spec["valid"]:
        raise kopf.PermanentError("invalid")


@kopf.on.delete(*TRIALS, labels={"case": "undeletable"})
def undeletable(name, retry, **_):
    note("tried", name, retry)
    raise kopf.PermanentError("never") if retry else kopf.TemporaryError("not yet", delay=0.1)


@kopf.on.create(*TRIALS, labels={"case": "family"})
async def family(name, **_):
    @kopf.subhandler(id="decorated", param=1)
    @seen
    def decorated(**_):
        return "one"

    def registered(retry, **_):
        note("tried", name, retry)
        if not retry:
            raise kopf.TemporaryError("not yet", delay=0.1)
        return "two"

    kopf.register(registered, id="registered")


@kopf.on.create(*TRIALS, labels={"case": "executed"})
async def executed(name, **_):
    await kopf.execute(fns={key: lambda key=key, **_: key.upper() for key in "ab"})
    note("tried", name, "after them")
    return "parent"


@kopf.on.create(*TRIALS, labels={"case": "orphaned"})
def orphaned(**_):
    @kopf.subhandler(id="child")
    def child(**_):
        raise kopf.PermanentError("never")


@kopf.on.create(*TRIALS, labels={"case": "overtaken"})
@kopf.on.update(*TRIALS, labels={"case": "overtaken"})
def quick(name, spec, **_):
    note("quick", name, spec["size"])


@kopf.on.update(*TRIALS, labels={"case": "overtaken"})
def slow(name, spec, **_):
    note("slow", name, spec["size"])
    if spec["size"] == 2:
        raise kopf.TemporaryError("not this size", delay=0.2)
