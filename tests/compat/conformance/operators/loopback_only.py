"""Loaded before someone else's operator: it may look up and connect to nothing but loopback."""

import sys

from calllog import record


def _check(event, arguments):
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if (host.decode() if isinstance(host, bytes) else host) not in (None, "127.0.0.1", "::1", "localhost"):
        record("outside", host=str(host))
        raise PermissionError(f"{host} is not loopback")


sys.addaudithook(_check)
