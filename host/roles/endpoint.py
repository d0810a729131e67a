"""The supervised process that serves a command's metrics and health. The supervisor forks, so it cannot do that."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from oarlock.common.options import Options
from oarlock.host.supervision.child import Link
from oarlock.host.supervision.supervisor import Role, Supervisor
from oarlock.web.endpoint import Endpoint, spooling


@contextmanager
def observed(supervisor: Supervisor, options: Options, **expected: int) -> Iterator[None]:
    """Around `supervisor.run`. `expected` is how many processes of each role make the command ready."""
    if not options.spool:
        yield
        return
    with spooling(options.spool):
        supervisor.add(_EndpointRole(options, expected))
        yield


class _EndpointRole(Role):
    def __init__(self, options: Options, expected: dict[str, int]) -> None:
        super().__init__("endpoint")
        self._options = options
        self._expected = expected

    def main(self, link: Link) -> None:
        stop = link.catch_stop()
        endpoint = Endpoint(self._options, self._expected)
        with endpoint.serving():
            stop.wait()
            # Liveness must hold, and the last passes be counted, for as long as the others drain.
            while not endpoint.deserted:
                time.sleep(0.1)
