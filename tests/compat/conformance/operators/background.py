"""All that is no reaction to a change: activities, timers, daemons, indices, Events and admission."""

import asyncio
import logging
import os

import kopf
from witness import GROUP, note, seen

CLOCKS, GHOSTS, BOOKS, GATES, PICKS = (
    (GROUP, "v1", plural) for plural in ("clocks", "ghosts", "books", "gates", "picks")
)


@kopf.on.startup()
@seen
def startup(settings, memo, **_):
    memo.shared = "from startup"
    settings.background.cancellation_polling = 0.2
    settings.posting.loggers = True
    settings.posting.level = logging.WARNING
    settings.watching.label_selectors[GROUP, "picks"] = "tier in (gold, silver), !skip"
    settings.watching.field_selectors[PICKS] = "metadata.name!=unwanted"
    settings.admission.managed = GROUP
    settings.admission.server = kopf.WebhookServer(
        addr="127.0.0.1",
        port=int(os.environ["WEBHOOK_PORT"]),
        **{key: os.environ[f"WEBHOOK_{key.upper()}"] for key in ("certfile", "pkeyfile", "cafile")},
    )


@kopf.on.login()
@seen
def login(**kwargs):
    ways = [kopf.login_with_kubeconfig(**kwargs), kopf.login_via_client(**kwargs)]
    note("logins", None, [[isinstance(way, kopf.ConnectionInfo), way.server, bool(way.insecure)] for way in ways])
    return ways[0]


@kopf.on.cleanup()
@seen
def cleanup(**_): ...


@kopf.on.probe()
@seen
def probe(memo, **_):
    return {"memo": memo.shared}


@kopf.on.probe(id="renamed")
async def other_probe(**_):
    return 1


@kopf.timer(*CLOCKS, interval=0.2, when=lambda status, **_: status.get("tick", 0) < 3)
@seen
def tick(memo, **_):
    memo.ticks = memo.get("ticks", 0) + 1
    return min(memo.ticks, 3)


@kopf.timer(*CLOCKS, idle=0.3, interval=0.3, initial_delay=0.1)
def idle(spec, **_):
    return spec["size"]


@kopf.timer(*CLOCKS, interval=600, labels={"case": "patient"})
async def patient(name, stopped, **_):
    note("patient", name, bool(stopped))
    await stopped.wait()
    note("patient", name, kopf.DaemonStoppingReason.OPERATOR_EXITING in stopped.reason)


@kopf.timer(*CLOCKS, interval=0.1, labels={"case": "busy"})
async def beside(name, memo, **_):
    note("beside", name, memo.get("busy", False))


@kopf.on.update(*CLOCKS, labels={"case": "busy"})
async def busy(memo, **_):
    memo.busy = True
    await asyncio.sleep(1)
    memo.busy = False
    return "over"


@kopf.daemon(*GHOSTS, labels={"case": "plain"})
@seen
def plain(name, spec, stopped, **_):
    size = None
    while not stopped:
        if size != spec["size"]:
            size = spec["size"]
            note("size", name, size)
        stopped.wait(0.05)
    note("stopped", name, [reason.name for reason in kopf.DaemonStoppingReason if reason in stopped.reason])


@kopf.daemon(*GHOSTS, labels={"case": "deaf"}, cancellation_backoff=0.2, cancellation_timeout=30)
@seen
async def deaf(name, stopped, **_):
    try:
        await asyncio.Event().wait()
    finally:
        note("stopped", name, [reason.name for reason in kopf.DaemonStoppingReason if reason in stopped.reason])


@kopf.daemon(*GHOSTS, labels={"case": "brief"})
async def brief(retry, patch, **_):
    if not retry:
        raise kopf.TemporaryError("again", delay=0.1)
    patch.status["patched"] = True
    return {"retry": retry}


@kopf.index(*BOOKS)
@seen
def by_shelf(name, spec, memo, **_):
    memo.indexed = True
    return {(spec["shelf"], "key"): name}


@kopf.index(*BOOKS, labels={"listed": kopf.PRESENT})
@kopf.index(*PICKS)
def titles(name, **_):
    return name


@kopf.on.event(*BOOKS)
def reading(name, type, spec, memo, by_shelf, titles, **_):
    shelves = sorted([list(key), sorted(store)] for key, store in by_shelf.items())
    note(
        f"reading {'none' if type == 'DELETED' else spec['shelf']}",
        name,
        {"shelves": shelves, "titles": sorted(titles.get(None, [])), "memo": dict(memo)},
    )


@kopf.on.create(*BOOKS, labels={"case": "loud"})
def loud(body, logger, **_):
    kopf.info(body, reason="Quiet", message="below the level")
    kopf.warn(body, reason="Warned", message="a warning")
    kopf.exception(body, reason="Broke", message="an error", exc=ValueError("oops"))
    logger.info("below the level")
    logger.warning("a logged %s", "warning")
    kopf.event(body, type="Custom", reason="Last", message="any type")


@kopf.on.event(*PICKS)
def glimpsed(name, type, **_):
    note("glimpsed", name, type)


@kopf.on.create(*PICKS)
@kopf.on.update(*PICKS)
def picked(spec, titles, **_):
    return {"size": spec["size"], "titles": sorted(title for title in titles[None] if "wanted" in title)}


@kopf.daemon(*PICKS)
async def keeping(name, stopped, **_):
    note("keeping", name, True)
    await stopped.wait()
    note("keeping", name, False)


@kopf.on.mutate(*GATES)
@seen
def defaults(spec, patch, **_):
    if "size" not in spec:
        patch.spec["size"] = 1
        patch.spec["unwanted"] = None
        patch.metadata.labels["a.b/defaulted"] = "yes"


@kopf.on.validate(*GATES)
@seen
async def checking(spec, **_):
    if spec["size"] < 0:
        raise kopf.AdmissionError("negative size", code=422)
    if spec["size"] == 13:
        raise ValueError("unlucky")


@kopf.on.validate(*GATES, operations=["DELETE"], labels={"kept": "yes"}, side_effects=True, ignore_failures=True)
def keeper(**_):
    raise kopf.AdmissionError("it is kept")
