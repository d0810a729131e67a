"""What a process is called in the fleet."""

import os
import secrets
import socket


def process_id(pid: int | None = None, token: str | None = None) -> str:
    """The host and the pid, by which people find the process, and a token, so that no later process has the same id."""
    return f"{socket.gethostname()}-{pid or os.getpid()}-{token or process_token()}"


def process_token() -> str:
    """The random part of a `process_id`. Drawn before a fork, it lets parent and child work out the same id."""
    return secrets.token_hex(3)
