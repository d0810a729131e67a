"""kopf's webhook servers. Here they only describe where and how Oarlock's own server listens."""

import dataclasses
import os
import ssl
from collections.abc import AsyncIterator, Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeAlias

from oarlock._settings import AdmissionSettings
from oarlock.common.errors import UsageError
from oarlock.kopf._surface.notices import no_effect
from oarlock.kopf._surface.types import WebhookClientConfig

_Path: TypeAlias = str | os.PathLike[str] | None

_NO_TUNNEL = "Run a tunnel of your own, and give its address with --webhook-url."


@dataclass(kw_only=True)
class WebhookServer:
    DEFAULT_HOST: ClassVar[str | None] = None

    addr: str | None = None
    port: int | None = None
    path: str | None = None
    host: str | None = None
    cadata: bytes | None = None
    cafile: _Path = None
    cadump: _Path = None
    context: ssl.SSLContext | None = None
    insecure: bool = False
    certfile: _Path = None
    pkeyfile: _Path = None
    password: str | bytes | Callable[[], str | bytes] | None = field(default=None, repr=False)
    extra_sans: Iterable[str] = ()
    verify_mode: ssl.VerifyMode | None = None
    verify_cafile: _Path = None
    verify_capath: _Path = None
    verify_cadata: str | bytes | None = None
    file_check_interval: float = 60.0

    def __call__(self, fn: Any) -> AsyncIterator[WebhookClientConfig]:
        raise UsageError("A WebhookServer cannot be run by itself under Oarlock. Set it as settings.admission.server.")


class WebhookK3dServer(WebhookServer):
    DEFAULT_HOST = "host.k3d.internal"


class WebhookMinikubeServer(WebhookServer):
    DEFAULT_HOST = "host.minikube.internal"


class WebhookDockerDesktopServer(WebhookServer):
    DEFAULT_HOST = "host.docker.internal"


class WebhookAutoServer(WebhookServer):
    """A plain server, since the kind of cluster is not guessed."""


@dataclass(kw_only=True)
class WebhookAutoTunnel:
    addr: str | None = None
    port: int | None = None
    path: str | None = None


@dataclass(kw_only=True)
class WebhookNgrokTunnel(WebhookAutoTunnel):
    token: str | None = field(default=None, repr=False)
    region: str | None = None
    binary: _Path = None


def admission_settings(server: Any, managed: str | None) -> AdmissionSettings:
    if isinstance(server, WebhookAutoTunnel):
        no_effect(f"The tunnel of {type(server).__name__}", f"only its local port is opened. {_NO_TUNNEL}")
        return AdmissionSettings(addr=server.addr, port=server.port, path=server.path or "", managed=managed)
    if not isinstance(server, WebhookServer):
        if server is not None:
            no_effect("A webhook server of your own", "Oarlock serves admission, as the --webhook-* flags say.")
        return AdmissionSettings(managed=managed)

    if type(server).__call__ is not WebhookServer.__call__:
        no_effect(f"{type(server).__name__}.__call__", "give the address with --webhook-service or --webhook-url.")
    if isinstance(server, WebhookAutoServer) and not server.host:
        no_effect("The guessing of WebhookAutoServer", "give host=, or use the class for your kind of cluster.")
    if server.file_check_interval != WebhookServer.file_check_interval:
        no_effect("file_check_interval=", "certificates are read again as soon as they change.")
    password = server.password() if callable(server.password) else server.password
    host = server.host or server.DEFAULT_HOST
    from_outside = host and host not in ("localhost", "127.0.0.1", "::1")  # which loopback could not answer
    alike = {each.name for each in dataclasses.fields(AdmissionSettings)} & vars(server).keys()
    return dataclasses.replace(
        AdmissionSettings(**{name: getattr(server, name) for name in alike}),
        managed=managed,
        path=server.path or "",
        host=host,
        addr=server.addr or ("0.0.0.0" if from_outside else None),
        password=password.decode() if isinstance(password, bytes) else password,
        extra_sans=tuple(server.extra_sans),
    )
