"""What a startup handler may change, through its `settings` argument."""

import logging
import os
import ssl
from collections.abc import Sequence
from dataclasses import dataclass, field


@dataclass(slots=True)
class AdmissionSettings:
    """Where and how admission handlers are served. A `--webhook-*` flag overrides the field that says the same."""

    addr: str | None = None
    """The interface to listen on. By default loopback, or all of them inside a cluster."""

    port: int | None = None
    """By default 9443, or a free one where `managed` tells the API server of it directly."""

    path: str = ""
    """What comes before `/<handler id>` in each webhook's path."""

    managed: str | None = None
    """The name of the webhook configurations to keep in the cluster. None leaves them to you."""

    host: str | None = None
    """The name under which the API server reaches `port`. By default `addr`."""

    url: str | None = None
    """Instead of `host`: the whole URL that leads to `path`, as through a proxy."""

    service: str | None = None
    """Instead of `host`: the Service that leads here, as `NAMESPACE/NAME[:PORT]`. Its port is 443 by default."""

    certfile: str | os.PathLike[str] | None = None
    """The certificate chain, read again when it changes. Without one, a self-signed certificate is made."""

    pkeyfile: str | os.PathLike[str] | None = None
    """Its key, unless that is in `certfile`."""

    password: str | None = field(default=None, repr=False)
    """The key's password."""

    cafile: str | os.PathLike[str] | None = None
    """What the API server is told to trust. By default the certificate itself."""

    cadata: bytes | None = None
    """Instead of `cafile`: its content."""

    cadump: str | os.PathLike[str] | None = None
    """A file to write that to, for clients of your own."""

    extra_sans: Sequence[str] = ()
    """Further names and addresses for a self-signed certificate."""

    context: ssl.SSLContext | None = None
    """A TLS context to load the certificate into, instead of a new one."""

    insecure: bool = False
    """Serve plain HTTP, behind a proxy that ends TLS."""

    verify_mode: ssl.VerifyMode | None = None
    """Whether clients must show a certificate. By default they must if there is an authority to check it with."""

    verify_cafile: str | os.PathLike[str] | None = None
    verify_capath: str | os.PathLike[str] | None = None
    verify_cadata: str | bytes | None = None
    """The authorities that sign clients' certificates: a file, a directory, or the data."""


@dataclass(slots=True)
class Settings:
    finalizer: str | None = None
    """The finalizer's name. By default `<name>.oarlock.dev/finalizer`."""

    backoff: float | None = None
    """Seconds between tries, for handlers that set none. By default it doubles from 1 s to 5 minutes, with jitter."""

    release_after_failure: bool = False
    """Whether an object may go although a delete handler has failed for good."""

    events_level: int | None = logging.WARNING
    """Lines of an object's `logger` from this level up are also posted as Kubernetes Events. None posts none."""

    admission: AdmissionSettings = field(default_factory=AdmissionSettings)
