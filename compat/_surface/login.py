"""What kopf's login handlers return, and its ready-made ones."""

import base64
import binascii
import importlib
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from oarlock._errors import LoginError
from oarlock.common.errors import UsageError
from oarlock.common.kube.credentials import Credentials
from oarlock.common.kube.login import Login


@dataclass(frozen=True, kw_only=True)
class _Connection:
    server: str
    priority: int = 0
    default_namespace: str | None = None
    expiration: datetime | None = None


@dataclass(frozen=True, kw_only=True)
class AiohttpSession(_Connection):
    """Refused as a login: the runtime does not use aiohttp."""

    aiohttp_session: Any


@dataclass(frozen=True, kw_only=True)
class ConnectionInfo(_Connection):
    ca_path: str | None = None
    ca_data: str | bytes | None = field(default=None, repr=False)
    insecure: bool | None = None
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    scheme: str | None = None
    token: str | None = field(default=None, repr=False)
    certificate_path: str | None = None
    certificate_data: str | bytes | None = field(default=None, repr=False)
    private_key_path: str | None = None
    private_key_data: str | bytes | None = field(default=None, repr=False)
    proxy_url: str | None = field(default=None, repr=False)
    trust_env: bool = False
    tls_server_name: str | None = None  # not kopf's, but a kubeconfig may need it


def best_login(results: Sequence[Any]) -> Any:
    """The result with the highest priority, as a `Login` if it was one of kopf's."""
    usable = [result for result in results if not isinstance(result, AiohttpSession)]
    if not usable:
        raise UsageError("A login handler cannot return an AiohttpSession under Oarlock. Return a ConnectionInfo.")
    info = max(usable, key=lambda result: getattr(result, "priority", 0))
    if not isinstance(info, ConnectionInfo):
        return info
    scheme, token, end = info.scheme or "Bearer", info.token, info.expiration
    if not token and info.username:
        scheme, token = "Basic", base64.b64encode(f"{info.username}:{info.password or ''}".encode()).decode()
    return Login(
        server=info.server.rstrip("/"),
        ca=_pem("ca", info.ca_path, info.ca_data),
        insecure=bool(info.insecure),
        token=token,
        scheme=scheme,
        certificate=_pem("certificate", info.certificate_path, info.certificate_data),
        key=_pem("private_key", info.private_key_path, info.private_key_data),
        tls_server_name=info.tls_server_name,
        proxy=info.proxy_url,
        namespace=info.default_namespace or "default",
        expires=end.replace(tzinfo=end.tzinfo or UTC).timestamp() if end else None,
    )


def login_with_service_account(**_: Any) -> ConnectionInfo | None:
    credentials = Credentials.of_pod()
    return None if credentials is None else _describe(credentials)


def login_with_kubeconfig(**_: Any) -> ConnectionInfo | None:
    names = os.environ.get("KUBECONFIG") or os.path.expanduser("~/.kube/config")
    return _describe(Credentials.load(names)) if any(map(os.path.exists, names.split(os.pathsep))) else None


def login_via_pykube(**_: Any) -> ConnectionInfo:
    return _describe(_usual())


def login_via_client(**_: Any) -> ConnectionInfo:
    """Also configures the `kubernetes` package."""
    return _describe(_usual().install())


async def login_via_async_client(**_: Any) -> ConnectionInfo:
    """Also configures the `kubernetes_asyncio` package, if it is installed."""
    credentials = _usual()
    with suppress(ModuleNotFoundError):
        config = importlib.import_module("kubernetes_asyncio.config")
        if credentials.in_cluster:
            config.load_incluster_config()
        else:
            await config.load_kube_config()
    return _describe(credentials)


def _usual() -> Credentials:
    try:
        return Credentials.load()
    except UsageError as error:
        raise LoginError(str(error)) from None


def _describe(credentials: Credentials) -> ConnectionInfo:
    login = credentials.current()
    return ConnectionInfo(
        server=login.server,
        default_namespace=login.namespace,
        expiration=datetime.fromtimestamp(login.expires, UTC) if login.expires else None,
        ca_data=login.ca,
        insecure=login.insecure,
        scheme=login.scheme if login.token else None,
        token=login.token,
        certificate_data=login.certificate,
        private_key_data=login.key,
        proxy_url=login.proxy,
        tls_server_name=login.tls_server_name,
    )


def _pem(what: str, path: str | None, data: str | bytes | None) -> bytes | None:
    """The data may be PEM, or that in base64 as in a kubeconfig."""
    try:
        if not data:
            return Path(path).read_bytes() if path else None
        raw = data.encode() if isinstance(data, str) else data
        return raw if b"-----BEGIN" in raw else base64.b64decode(raw)
    except (OSError, binascii.Error) as error:
        source = f"{what}_data" if data else f"{what}_path"
        raise UsageError(f"The ConnectionInfo's {source} cannot be read ({error}). Correct it.") from None
