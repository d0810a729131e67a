"""kopf's own flags."""

from typing import Any

import click


def options(command: Any) -> Any:
    return click.option("--kopf-state", "kopf_flags")(command)
