"""Showing text from the cluster, Redis or a handler in a terminal."""

import click


def printable(text: str) -> str:
    """Errors and annotations are anybody's text, and must not steer the terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def warn(message: str) -> None:
    click.echo(f"Warning: {printable(message)}", err=True)
