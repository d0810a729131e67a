"""Where a server listens."""

from typing import NamedTuple, Self

from oarlock.common.errors import UsageError


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str, flag: str = "--bind") -> Self:
        """`HOST:PORT`, `[IPv6]:PORT`, or `PORT` alone for loopback."""
        host, colon, port = text.rpartition(":")
        bracketed = host.startswith("[") and host.endswith("]")
        number = port.isascii() and port.isdigit() and len(port) <= 5 and int(port) < 2**16
        if not number or (colon and not host) or (":" in host and not bracketed):
            raise UsageError(
                f"{flag} takes HOST:PORT, as in 127.0.0.1:8080, or 0.0.0.0:8080 for every interface, not {text!r}."
            )
        return cls(host[1:-1] if bracketed else host or "127.0.0.1", int(port))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"
