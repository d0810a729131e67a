"""`oarlock fetch`."""

import click

from oarlock.host.flags import version_option
from oarlock.sandbox.redis import find_redis


@click.command("fetch")
@click.argument("program", type=click.Choice(["redis"]), metavar="redis", expose_value=False)
@version_option
def command() -> None:
    """Download the private Redis's program now, so that `oarlock run` need not, and print its path.

    Nothing is downloaded if PATH or the cache has redis-server 7 or later. The cache is OARLOCK_CACHE_DIR, by default
    ~/.cache/oarlock.
    """
    click.echo(find_redis())
