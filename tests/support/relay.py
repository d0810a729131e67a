"""A loopback TCP relay that misbehaves on request."""

import contextlib
import select
import socket
import threading
import time
from urllib.parse import urlsplit

from oarlock.sandbox.processes import free_port


class Relay:
    """Stands in front of a `Cluster` or a Redis URL. Point clients at `.kubeconfig` or `.url`."""

    def __init__(self, target):
        url = urlsplit(getattr(target, "url", target))
        self.lead_to(target)
        self.delay = 0.0  # seconds before each read is passed on
        self.chunk = 65536  # the most bytes in a write
        self.connections = 0
        self.port = free_port()
        login, at, _ = url.netloc.rpartition("@")
        self.url = url._replace(netloc=f"{login}{at}127.0.0.1:{self.port}").geturl()
        if hasattr(target, "kubeconfig_for"):
            self.kubeconfig = target.kubeconfig_for(server=self.url)
        self._lock = threading.Lock()
        self._links = set()
        self._stall_new = False
        self._acceptor = None

    def __enter__(self):
        self.accept()
        return self

    def __exit__(self, *_):
        self.refuse()

    def stall(self, new=False):
        """Make the open connections silent without closing them; with `new`, later ones too."""
        with self._lock:
            self._stall_new = new
            for link in self._links:
                link.flowing.clear()

    def resume(self):
        with self._lock:
            self._stall_new = False
            for link in self._links:
                link.flowing.set()

    def lead_to(self, target):
        """Send new connections to another server. The open ones stay where they are."""
        url = urlsplit(getattr(target, "url", target))
        self._target = (url.hostname, url.port)

    def cut(self):
        """Close the open connections, dropping whatever was held back."""
        with self._lock:
            for link in self._links:
                link.cut()

    def refuse(self):
        """Cut, and refuse new connections until `accept`."""
        if self._acceptor:
            self._refusing.set()
            self._acceptor.join()
            self._acceptor = None
        self.cut()

    def accept(self):
        if not self._acceptor:
            listener = socket.create_server(("127.0.0.1", self.port), backlog=128)
            self._refusing = threading.Event()
            self._acceptor = _thread(self._listen, listener)

    def _listen(self, listener):
        with listener:
            while not self._refusing.is_set():
                if select.select([listener], [], [], 0.05)[0]:
                    link = _Link(listener.accept()[0])
                    with self._lock:
                        self.connections += 1
                        self._links.add(link)
                        if not self._stall_new:
                            link.flowing.set()
                    _thread(self._serve, link)

    def _serve(self, link):
        with link.client, link.server:
            with contextlib.suppress(OSError):
                link.server.connect(self._target)
                replies = _thread(self._pump, link, link.server, link.client)
                self._pump(link, link.client, link.server)
                replies.join()
            with self._lock:
                self._links.discard(link)

    def _pump(self, link, source, sink):
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(65536):
                if self.delay:
                    time.sleep(self.delay)
                size = self.chunk
                for start in range(0, len(data), size):
                    link.flowing.wait()
                    sink.sendall(data[start : start + size])
        link.flowing.wait()  # a stalled connection does not pass on a close either
        link.cut()


class _Link:
    def __init__(self, client):
        self.client, self.server, self.flowing = client, socket.socket(), threading.Event()

    def cut(self):
        for end in (self.client, self.server):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        self.flowing.set()


def _thread(target, *args):
    thread = threading.Thread(target=target, args=args, daemon=True)
    thread.start()
    return thread
