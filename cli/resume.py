"""`oarlock resume`."""

from typing import Any

import click

from oarlock.cli import _fleet


@click.command("resume")
@_fleet.options
def command(**values: Any) -> None:
    """Let a paused fleet go on, with all that has been queued meanwhile."""
    with _fleet.known_fleet(values) as store:
        changed = store.set_paused(False)
    click.echo(f"{store.operator} {'has resumed' if changed else 'was not paused'}.")
