"""`oarlock status`."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import click
import orjson
import redis

from oarlock.cli import _fleet
from oarlock.cli._terminal import printable
from oarlock.common.queue.home import read_waits
from oarlock.common.queue.inspect import STATES, TROUBLE, read_fleet, read_trouble
from oarlock.common.queue.store import Store
from oarlock.common.resources import Json
from oarlock.web.lookout import RedisAway
from oarlock.web.overview import Search, overview, without_redis

_INTERVAL = 2.0


@click.command("status")
@click.option("-w", "--watch", is_flag=True, help="Show it anew every 2 seconds. With -o json, as one line each time.")
@click.option("-o", "--output", type=click.Choice(["text", "json"]), default="text", show_default=True)
@click.option("--search", default="", metavar="WORDS", help="List only the waiting or failing objects with these.")
@click.option("--state", type=click.Choice(TROUBLE, case_sensitive=False), help="List only objects in this state.")
@click.option("--limit", type=click.IntRange(min=0), default=20, show_default=True, help="Rows in each list.")
@_fleet.options
def command(watch: bool, output: str, search: str, state: str | None, limit: int, **values: Any) -> None:
    """Show the fleet's queue, workers and watches, and the objects that wait or fail, with the reasons."""
    wanted = Search(search, state or "", limit=limit)
    if not watch:
        with _fleet.known_fleet(values) as store:
            status = _read(store, wanted)
        click.echo(orjson.dumps(status, option=orjson.OPT_INDENT_2) if output == "json" else _text(status, limit))
        return
    store = _fleet.open_store(values)
    with suppress(KeyboardInterrupt):
        while True:
            try:
                status = _read(store, wanted)
            except redis.RedisError as error:
                status = without_redis(store.operator, str(RedisAway.over(error)))
            if output == "text" and sys.stdout.isatty():
                click.clear()
            click.echo(orjson.dumps(status) if output == "json" else f"{_text(status, limit)}\n")
            time.sleep(_INTERVAL)


def _read(store: Store, search: Search) -> Json:
    return overview(store.operator, read_fleet(store), read_waits(store), read_trouble(store), search)


def _text(status: Json, limit: int) -> str:
    lines = [click.style(status["operator"], bold=True) + (" (paused)" if status.get("paused") else "")]
    lines += [click.style(f"! {_one_line(problem)}", fg="red") for problem in status["problems"]]
    if status["redis_up"]:
        lines += _figures(status, limit)
    return "\n".join(lines)


def _figures(status: Json, limit: int) -> Iterator[str]:
    queue, shards, trouble = status["queue"], status["shards"], status["trouble"]
    oldest = f" (the oldest for {_span(queue['oldest_due_seconds'])})" if queue["depth"] else ""
    yield f"Queue:   {queue['depth']} due{oldest}, {queue['locked']} in a pass, {queue['scheduled']} due later"
    yield f"Watcher: {_one_line(status['watcher'] or 'none')}"
    if any(shards.values()):
        yield f"Shards:  {shards['owned']} owned, {shards['unowned']} unowned"

    objects = [{"resource": kind, **states} for kind, states in status["objects"].items()]
    watches = [watch | {"namespace": watch["namespace"] or "(all)"} for watch in status["watches"]]
    yield from _table("Objects", objects, ["resource", *STATES], limit)
    columns = ["resource", "name", "state", "age_seconds", "reason"]
    yield from _table("Waiting or failing", trouble["items"], columns, limit, trouble["matches"])
    if trouble["total"] and not trouble["matches"]:
        yield f"\nNo match among the {trouble['total']} objects that wait or fail."
    columns = ["resource", "name", "handler", "age_seconds", "worker"]
    yield from _table("Running passes", status["passes"], columns, limit, queue["locked"])
    columns = ["id", "role", "passes", "threads", "shards", "age_seconds"]
    yield from _table("Workers", status["workers"], columns, limit)
    yield from _table("Watches", watches, ["resource", "namespace", "state", "silence_seconds", "error"], limit)
    yield from _table("Job queues", status["jobs"], ["queue", "queued", "started", "failed", "workers"], limit)


def _table(title: str, items: Sequence[Json], columns: Sequence[str], limit: int, total: int = 0) -> Iterator[str]:
    total, shown = total or len(items), items[:limit]
    if not total:
        return
    rows = [[column.removesuffix("_seconds").upper() for column in columns]]
    rows += [[(_span if name.endswith("_seconds") else _one_line)(item[name]) for name in columns] for item in shown]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    yield ""
    yield click.style(title, bold=True) + (f" ({len(shown)} of {total}; see --limit)" if len(shown) < total else "")
    for row in rows:
        yield "  " + "  ".join(map(str.ljust, row, widths)).rstrip()


def _one_line(value: object) -> str:
    return printable(" ".join(str(value).split()))


def _span(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size:.0f}{unit}"
    return f"{seconds:.0f}s"
