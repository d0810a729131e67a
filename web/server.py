"""Serves a WSGI app with gunicorn's threaded worker, inside the calling process.

gunicorn's arbiter is left out. Oarlock's supervisor already restarts processes, and the arbiter would fork after the
operator's startup handlers, which have to run first because they may choose the port.
"""

import logging
import os
import socket
import ssl
import sys
import threading
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, Self
from wsgiref.types import WSGIApplication

from gunicorn.config import Config
from gunicorn.glogging import Logger
from gunicorn.workers.gthread import ThreadWorker

from oarlock.common.errors import UsageError
from oarlock.web.address import Address

logger = logging.getLogger(__name__)

_SILENCE = 10.0  # seconds for which a client may hold a thread without sending or reading
_KEEP_ALIVE = 95  # longer than Go's clients keep an idle connection, so that we never close one that is being reused


class Server:
    """Listens once it is made, and answers from threads inside its `with` block.

    `tls` is called for each new connection's context. `grace` is how long the block's end waits for running requests.
    """

    def __init__(
        self,
        app: WSGIApplication,
        address: Address,
        *,
        tls: Callable[[], ssl.SSLContext] | None = None,
        threads: int = 8,
        grace: float = 5.0,
    ) -> None:
        config = Config()
        config.set("threads", threads)
        config.set("graceful_timeout", max(1, int(grace)))
        config.set("keepalive", _KEEP_ALIVE)
        config.set("forwarded_allow_ips", "")
        if os.access("/dev/shm", os.W_OK):  # gunicorn insists on a heartbeat file, and the root may be read-only
            config.set("worker_tmp_dir", "/dev/shm")
        if tls:
            config.set("certfile", os.devnull)  # only turns TLS on
            config.set("ssl_context", lambda _config, _default: _with_timeouts(tls()))
        self._listener = _listen(address)
        self.address = Address(address.host, self._listener.getsockname()[1])
        self.url = f"{'https' if tls else 'http'}://{self.address}"
        self._grace = grace
        self._worker = _Worker(0, 0, [self._listener], SimpleNamespace(wsgi=lambda: app), 0, config, _Log(config))
        self._thread = threading.Thread(target=self._worker.init_process, name="http", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._worker.alive = False
        self._thread.join(self._grace + 2)
        self._listener.close()
        self._worker.tmp.close()


class _Worker(ThreadWorker):  # type: ignore[misc]
    """gunicorn's threaded worker, without an arbiter."""

    def init_signals(self) -> None:
        """Leave signals to the process that this thread runs in."""

    def is_parent_alive(self) -> bool:
        return True

    def notify(self) -> None:
        """There is no arbiter to tell."""


class _Log(Logger):  # type: ignore[misc]
    """Sends gunicorn's errors to this module's logger."""

    def setup(self, cfg: Config) -> None:
        self.error_log = logger
        self._access_log_enabled = False

    def access(self, *_: object) -> None:
        """There is no access log: each app logs the requests that matter."""

    def exception(self, message: str, *arguments: object, **options: Any) -> None:
        silent_client = isinstance(sys.exception(), TimeoutError) and message.startswith("Socket error")
        logger.log(logging.DEBUG if silent_client else logging.ERROR, message, *arguments, exc_info=True)


class _TimedSocket(socket.socket):
    """Times out where it would block, or gunicorn would wait for ever on a client that stops in mid-request."""

    def setblocking(self, flag: bool, /) -> None:
        self.settimeout(_SILENCE if flag else 0)


class _TimedTlsSocket(_TimedSocket, ssl.SSLSocket):
    """A `_TimedSocket` with TLS."""


def _with_timeouts(context: ssl.SSLContext) -> ssl.SSLContext:
    context.sslsocket_class = _TimedTlsSocket
    return context


class _Listener(socket.socket):
    """Makes each accepted connection a `_TimedSocket`."""

    def accept(self) -> tuple[socket.socket, Any]:
        plain, peer = super().accept()
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return _TimedSocket(fileno=plain.detach()), peer


def _listen(address: Address) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        plain = socket.create_server(address, family=family, backlog=1024, dualstack_ipv6=address.host == "::")
    except (OSError, ValueError, TypeError) as error:
        number = getattr(error, "errno", None) or 0  # negative for a name that does not resolve
        cause = os.strerror(number) if number > 0 else error
        raise UsageError(f"Cannot listen on {address}: {cause}. Choose another address or port.") from None
    return _Listener(fileno=plain.detach())
