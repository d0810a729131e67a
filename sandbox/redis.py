"""A throwaway Redis server."""

import logging
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Self
from urllib.parse import quote

from oarlock.sandbox import programs
from oarlock.sandbox.processes import ProcessGroup, free_port, kill, with_free_ports

logger = logging.getLogger(__name__)


class RedisServer:
    """Redis on a loopback port, or with `unix=True` on a socket that only this user can reach. It saves nothing.

    `args` are further command-line settings, such as `["--maxmemory", "8mb"]`. With `sentinel`, the text of a
    Sentinel's configuration, it is a Sentinel. `program` replaces `redis-server`.
    """

    url: str
    port: int
    directory: Path

    def __init__(
        self, *, unix: bool = False, args: Sequence[str] = (), program: Path | None = None, sentinel: str | None = None
    ) -> None:
        self._unix, self._args, self._program, self._sentinel = unix, args, program, sentinel

    def __enter__(self) -> Self:
        self._program = self._program or find_redis()
        self._group = ProcessGroup()
        self.directory = self._group.directory
        try:
            with_free_ports(self._first_start)
        except BaseException:
            self._group.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._group.close()

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def running(self) -> bool:
        return self._process.poll() is None

    def stop(self) -> None:
        """Kill the server. Its address stays the same for `start`."""
        kill(self._process)

    def start(self) -> None:
        assert self._program is not None
        log = self.directory / "redis.log"
        command: list[str | Path] = [self._program]
        if self._sentinel is not None:
            command += [self.directory / "sentinel.conf", "--sentinel"]
        command += ["--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        if self._sentinel is None:
            command += ["--hash-max-listpack-value", "4096"]  # an object's hash then takes a quarter less memory
        if self._unix:
            command += ["--unixsocket", self.directory / "redis.sock", "--unixsocketperm", "700"]
        # The log, unlike a PING, needs no password and cannot come from another server on the same port.
        banner = b"Ready to accept connections" if self._sentinel is None else b"Sentinel ID is"
        self._process = self._group.serve([*command, *self._args], log, lambda: banner in log.read_bytes())

    def restart(self) -> None:
        """Come back empty, at the same address."""
        self.stop()
        self.start()

    def revive(self) -> None:
        """If the server has died, warn and start another: empty, at the same address."""
        if not self.running:
            logger.warning("The private Redis has died. Starting another.")
            self.start()

    def _first_start(self) -> None:
        self.port = 0 if self._unix else free_port()
        socket = quote(str(self.directory / "redis.sock"))
        self.url = f"unix://{socket}" if self._unix else f"redis://127.0.0.1:{self.port}"
        if self._sentinel is not None:
            (self.directory / "sentinel.conf").write_text(self._sentinel)
        self.start()


def find_redis() -> Path:
    """Find or download `redis-server`, passing over one older than 7, which some distributions still ship."""
    program = programs.find("redis-server")
    version = re.search(rb"v=(\d+)", subprocess.run([program, "--version"], capture_output=True, check=False).stdout)
    return program if version and int(version[1]) >= 7 else programs.install("redis-server")
