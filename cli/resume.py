"""`oarlock resume`."""

from typing import Any

import click

from oarlock.cli import _fleet
from oarlock.common.queue.inspect import set_paused


@click.command("resume")
@_fleet.options
def command(**values: Any) -> None:
    """Let a paused fleet go on, with all that has been queued meanwhile."""
    with _fleet.known_fleet(values) as store:
        changed = set_paused(store, False)
    click.echo(f"{store.operator} {'has resumed' if changed else 'was not paused'}.")
