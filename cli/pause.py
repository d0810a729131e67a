"""`oarlock pause`."""

from typing import Any

import click

from oarlock.cli import _fleet
from oarlock.common.queue.inspect import set_paused


@click.command("pause")
@_fleet.options
def command(**values: Any) -> None:
    """Start no more passes, in the whole fleet, until `oarlock resume`.

    Running passes finish, daemons and webhooks go on, and changes are queued. The pause outlasts restarts of the
    operator, but not the loss of Redis's data.
    """
    with _fleet.known_fleet(values) as store:
        changed = set_paused(store, True)
        running = store.redis.zcard(store.keys.running)
    click.echo(f"{store.operator} {'is now' if changed else 'was already'} paused. Passes still running: {running}.")
