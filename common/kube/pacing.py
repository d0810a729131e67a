"""Makes the handlers' own `kubernetes` clients wait their turn under `--api-qps`."""

import functools
from collections.abc import Callable
from typing import Any

_throttles: dict[str, Callable[[], None]] = {}  # by the start of a server's URLs


def pace_clients(server: str, throttle: Callable[[], None] | None) -> None:
    """Call `throttle` before each request that a `kubernetes` client sends to this server. None removes it."""
    prefix = f"{server.rstrip('/')}/"
    if throttle is None:
        _throttles.pop(prefix, None)
    else:
        _throttles[prefix] = throttle
        _wrap_transport()


@functools.cache
def _wrap_transport() -> None:
    """The package has no hook that runs for every request, but they all pass through this one method."""
    from kubernetes.client.rest import RESTClientObject  # slow to import, and only workers need it

    transport: Any = RESTClientObject
    send = transport.request

    @functools.wraps(send)
    def request(self: Any, method: str, url: str, *args: Any, **kwargs: Any) -> Any:
        for prefix, throttle in _throttles.copy().items():
            if url.startswith(prefix):
                throttle()
        return send(self, method, url, *args, **kwargs)

    transport.request = request
