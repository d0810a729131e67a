"""The `--webhook-*` flags, and which process serves the admission handlers."""

import contextlib
import functools
import logging
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import click
import redis

from oarlock._declaring.registry import Registry
from oarlock.common.errors import UsageError
from oarlock.common.plan import Affinity
from oarlock.common.queue.peers import present
from oarlock.host import flags
from oarlock.web.address import Address
from oarlock.web.admission.placement import DEFAULT_PORT, parse_service, parse_url
from oarlock.web.admission.service import WebhookFlags, admission_handlers, serving
from oarlock.workers.program.program import Program

logger = logging.getLogger(__name__)

_FILE = click.Path(exists=True, dir_okay=False)
_FLAGS = {  # flag: the field of `AdmissionSettings` that it sets, its argument, and its help
    "bind": (
        "addr",
        "HOST:PORT",
        f"Where admission handlers are served. By default port {DEFAULT_PORT}: on loopback, unless inside a cluster.",
    ),
    "cert": ("certfile", _FILE, "Their certificate, read again when it changes. By default a self-signed one."),
    "key": ("pkeyfile", _FILE, "The certificate's key."),
    "ca": ("cafile", _FILE, "What the API server is told to trust. By default the certificate itself."),
    "client-ca": ("verify_cafile", _FILE, "Accept only clients with a certificate from this authority."),
    "service": ("service", "NAMESPACE/NAME[:PORT]", "Keep webhook configurations that lead to this Service."),
    "url": ("url", "URL", "Keep webhook configurations that lead to this URL."),
    "config": ("managed", "NAME", "Keep webhook configurations of this name. By default NAME.oarlock.dev."),
}


def options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the flags. The command gets them as one value, `webhook`."""

    @functools.wraps(command)
    def wrapper(**values: Any) -> Any:
        given = {field: values.pop(f"webhook_{flag.replace('-', '_')}") for flag, (field, _, _) in _FLAGS.items()}
        return command(webhook=_checked({field: value for field, value in given.items() if value}), **values)

    declared = (
        flags.flag(f"--webhook-{flag}", help=help, **{"metavar" if isinstance(argument, str) else "type": argument})
        for flag, (_, argument, help) in _FLAGS.items()
    )
    return flags.together(*declared)(wrapper)


def _checked(given: dict[str, Any]) -> WebhookFlags:
    if "addr" in given:
        given["addr"], given["port"] = Address.parse(given["addr"], "--webhook-bind")
    if "url" in given and "service" in given:
        raise UsageError("--webhook-url contradicts --webhook-service. Give one of them.")
    if "url" in given:
        parse_url(given["url"])
    if "service" in given:
        parse_service(given["service"])
    if "pkeyfile" in given and "certfile" not in given:
        raise UsageError("--webhook-key needs --webhook-cert.")
    return WebhookFlags(given)


def needs_own_process(registry: Registry, affinity: Affinity) -> bool:
    """Code that is written for one process gets no second: that would run its startup again, with another `memo`."""
    return bool(admission_handlers(registry)) and affinity.mode != "single"


def in_worker(webhook: WebhookFlags | None, program: Program) -> AbstractContextManager[None]:
    """What a worker does about admission while it works. `webhook` is None under a command that serves none."""
    handlers = admission_handlers(program.registry)
    if webhook is None:
        with contextlib.suppress(redis.RedisError):
            if handlers and not present(program.store):
                logger.warning(
                    "Nothing serves the admission handlers (%s) so far, and `oarlock worker` does not."
                    " Run `oarlock web` with the same files, or use `oarlock run`.",
                    ", ".join(dict.fromkeys(handler.id for handler in handlers)),
                )
    elif not handlers and webhook.settings:
        logger.warning("The --webhook-* flags have no effect: the code has no admission handlers.")
    elif not needs_own_process(program.registry, program.affinity):
        return serving(program, webhook)
    return contextlib.nullcontext()
