"""Kept-alive HTTP/1.1 connections to the API server.

urllib3 opens them (and proxies). Replies are read here: `http.client` spends more CPU on headers than the rest of a
call takes, and hands over a watch one small chunk at a time where the watcher wants all that has arrived.
"""

import http.client
import select
import socket
import ssl
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit

import urllib3.connection
import urllib3.exceptions
import urllib3.util

from oarlock.common.kube.login import Login

# What a connection raises when it breaks, falls silent or carries something that is not HTTP.
BROKEN = (OSError, ValueError, http.client.HTTPException, urllib3.exceptions.HTTPError)

_CONNECT_SECONDS = 5.0
_IDLE_SECONDS = 50.0  # load balancers forget idle connections from 60 s on, often without a word
_READ_BYTES = 1 << 16
_BATCH_BYTES = 1 << 18
_LONGEST_HEAD = 1 << 20


class Connection:
    """One request at a time: `send`, `read_head`, then `read_body` to its end."""

    def __init__(self, sock: Any, generation: int) -> None:
        self.generation = generation
        self.reusable = False  # the last reply was read to its end, and the server will take another request
        self.idle_since = 0.0
        self._socket = sock
        self._timeout = 0.0
        self._buffer = bytearray()
        self._head = b""  # in lower case
        self._status = 0
        self._poll = select.poll()
        self._poll.register(sock.fileno(), select.POLLIN)

    def set_timeout(self, seconds: float) -> None:
        """Limit how long the server may stay silent."""
        if seconds != self._timeout:
            self._socket.settimeout(seconds)
            self._timeout = seconds

    def readable(self) -> bool:
        return bool(self._poll.poll(0))

    def send(self, request: bytes) -> None:
        self.reusable = False
        self._socket.sendall(request)

    def read_head(self) -> int:
        """Wait for the reply, and return its status."""
        while True:
            while (end := self._buffer.find(b"\r\n\r\n")) < 0 and len(self._buffer) < _LONGEST_HEAD:
                self._receive()
            if end < 0 or not self._buffer.startswith(b"HTTP/1."):
                raise ConnectionError("the answer is not HTTP")
            self._head = bytes(self._buffer[: end + 2]).lower()
            del self._buffer[: end + 4]
            self._status = int(self._head[9:12])
            if self._status >= 200:
                return self._status

    def header(self, name: bytes) -> bytes | None:
        start = self._head.find(b"\r\n%b:" % name)
        if start < 0:
            return None
        start += len(name) + 3
        return self._head[start : self._head.index(b"\r\n", start)].strip()

    def read_body(self) -> Iterator[bytes]:
        """Yield the body as it arrives, each time all that can be had without waiting."""
        if self.header(b"transfer-encoding") == b"chunked":
            yield from self._read_chunks()
        elif (length := b"0" if self._status in (204, 304) else self.header(b"content-length")) is not None:
            size = int(length)
            while len(self._buffer) < size:
                self._receive()
            body = bytes(self._buffer[:size])
            del self._buffer[:size]
            yield body
        else:
            rest, self._buffer = bytes(self._buffer), bytearray()
            yield rest
            yield from iter(lambda: self._socket.recv(_READ_BYTES), b"")
            return
        self.reusable = not self._buffer and self.header(b"connection") != b"close"

    def interrupt(self) -> None:
        """Wake the thread that is reading."""
        # Below TLS, whose state belongs to that thread.
        with suppress(OSError):
            socket.socket.shutdown(getattr(self._socket, "socket", self._socket), socket.SHUT_RDWR)

    def close(self) -> None:
        with suppress(OSError):
            self._socket.close()

    def _receive(self) -> None:
        data = self._socket.recv(_READ_BYTES)
        if not data:
            raise ConnectionError("the connection was closed")
        self._buffer += data

    def _read_chunks(self) -> Iterator[bytes]:
        buffer, body = self._buffer, bytearray()
        while True:
            while (line := buffer.find(b"\r\n")) >= 0:
                size = int(buffer[:line].partition(b";")[0], 16)
                if size <= 0:
                    if (end := buffer.find(b"\r\n\r\n", line)) < 0:
                        break
                    del buffer[: end + 4]
                    yield bytes(body)
                    return
                end = line + 2 + size
                if len(buffer) < end + 2:
                    break
                body += buffer[line + 2 : end]
                del buffer[: end + 2]
            if body and (len(body) >= _BATCH_BYTES or not self.readable()):
                yield bytes(body)
                body.clear()
            try:
                self._receive()
            except OSError:
                if body:
                    yield bytes(body)  # what came before the break still counts
                raise


class Cancel:
    """Lets one thread end the calls of another at once, however long the server stays silent."""

    def __init__(self) -> None:
        self._event = threading.Event()
        self._lock = threading.Lock()  # a connection is never interrupted after its owner has let go of it
        self._connection: Connection | None = None

    def set(self) -> None:
        with self._lock:
            self._event.set()
            if self._connection:
                self._connection.interrupt()

    def is_set(self) -> bool:
        return self._event.is_set()

    def wait(self, seconds: float) -> bool:
        return self._event.wait(seconds)

    def attach(self, connection: Connection | None) -> None:
        with self._lock:
            self._connection = connection
            if connection and self._event.is_set():
                connection.interrupt()


class Pool:
    """The connections of one login. Any number may be in use; `size` of them are kept while idle."""

    def __init__(self, login: Login, size: int) -> None:
        self._login = login
        self._size = size
        self._server = urlsplit(login.server)
        self._tls = login.tls_context() if self._server.scheme == "https" else None
        proxy = login.proxy_url()
        self._proxy = urlsplit(proxy) if proxy else None
        self._idle: deque[Connection] = deque()  # its appends and pops are atomic
        self._generation = 0

    def take(self) -> Connection | None:
        """The idle connection that was used last, passing over those that the server has closed."""
        while True:
            try:
                connection = self._idle.pop()
            except IndexError:
                return None
            fresh = time.monotonic() - connection.idle_since < _IDLE_SECONDS
            if fresh and connection.generation == self._generation and not connection.readable():
                return connection
            connection.close()

    def connect(self) -> Connection:
        first_hop = self._proxy or self._server
        host, port = first_hop.hostname or "", first_hop.port or _default_port(first_hop.scheme)
        opener: urllib3.connection.HTTPConnection
        tls_in_tls = self._tls and self._proxy and self._proxy.scheme == "https"
        if tls_in_tls:
            if not hasattr(urllib3, "BaseHTTPResponse"):
                raise OSError("an https:// proxy needs urllib3 2: upgrade it, or use an http:// proxy")
            opener = urllib3.connection.HTTPSConnection(
                host, port, timeout=_CONNECT_SECONDS, ssl_context=self._tls, server_hostname=self._login.tls_server_name
            )
        else:
            opener = urllib3.connection.HTTPConnection(host, port, timeout=_CONNECT_SECONDS)
        try:
            if self._proxy:
                self._tunnel(opener)
            opener.connect()
            if self._tls and not tls_in_tls:
                # Not left to urllib3, whose 1.26 withholds an IP address from the check and overrides `verify_mode`.
                name = self._login.tls_server_name or self._server.hostname or ""
                opener.sock = self._tls.wrap_socket(opener.sock, server_hostname=name.rstrip("."))
        except BaseException:
            opener.close()
            raise
        sock, opener.sock = opener.sock, None
        return Connection(sock, self._generation)

    def give_back(self, connection: Connection) -> None:
        if connection.reusable and connection.generation == self._generation and len(self._idle) < self._size:
            connection.idle_since = time.monotonic()
            self._idle.append(connection)
        else:
            connection.close()

    def drop(self) -> None:
        """Trust no connection that is open now: whatever silenced one has usually silenced them all."""
        self._generation += 1
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _tunnel(self, opener: urllib3.connection.HTTPConnection) -> None:
        assert self._proxy
        headers = {}
        if self._proxy.username:
            pair = f"{unquote(self._proxy.username)}:{unquote(self._proxy.password or '')}"
            headers = urllib3.util.make_headers(proxy_basic_auth=pair)
        host, port = self._server.hostname or "", self._server.port or _default_port(self._server.scheme)
        if self._proxy.scheme == "https":
            opener.proxy_config = urllib3.connection.ProxyConfig(ssl.create_default_context(), False, None, None)
            opener.set_tunnel(host, port, headers, scheme="https")
        else:
            opener.set_tunnel(host, port, headers)


def _default_port(scheme: str) -> int:
    return 443 if scheme == "https" else 80
