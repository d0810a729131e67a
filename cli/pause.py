"""`oarlock pause`."""

from typing import Any

import click

from oarlock.cli import _fleet
from oarlock.common.queue.inspect import read_activity


@click.command("pause")
@_fleet.options
def command(**values: Any) -> None:
    """Start no more passes, in the whole fleet, until `oarlock resume`.

    Running passes finish, daemons and webhooks go on, and changes are queued. The pause outlasts restarts of the
    operator and, as the workers copy it to the operator's Lease, the loss of Redis's data.
    """
    with _fleet.known_fleet(values) as store:
        changed = store.set_paused(True)
        running = read_activity(store).locked
    click.echo(f"{store.operator} {'is now' if changed else 'was already'} paused. Passes still running: {running}.")
