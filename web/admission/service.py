"""Serves a program's admission handlers, and keeps the API server informed of them."""

import logging
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import redis

from oarlock._declaring.handlers import Handler, Trigger
from oarlock._declaring.registry import Registry
from oarlock.common.errors import UsageError
from oarlock.common.logs import Outage
from oarlock.common.queue.peers import Peers
from oarlock.common.threads import in_thread
from oarlock.web.admission.app import App
from oarlock.web.admission.placement import Placement, overridden
from oarlock.web.admission.registrar import Registrar
from oarlock.web.admission.tls import Tls
from oarlock.web.server import Server
from oarlock.workers.program.program import Program

logger = logging.getLogger(__name__)

_ROUND = 2.0  # seconds between looks at the peers and the configurations
_HANDOVER = 3.0  # seconds for which the process that we replace may still have the port


@dataclass(frozen=True)
class WebhookFlags:
    """What the command line says."""

    settings: Mapping[str, Any] = field(default_factory=dict)  # fields of `AdmissionSettings`
    dev: bool = False  # the cluster is a throwaway one, so the configurations are kept without being asked for


def admission_handlers(registry: Registry) -> list[Handler]:
    return registry.of(Trigger.VALIDATE, Trigger.MUTATE)


@contextmanager
def serving(program: Program, flags: WebhookFlags | None = None) -> Iterator[None]:
    """Answer the API server, from threads of this process. Does nothing for a program without such handlers."""
    handlers, options, flags = admission_handlers(program.registry), program.options, flags or WebhookFlags()
    if not handlers:
        yield
        return
    settings = overridden(program.settings.admission, dict(flags.settings))
    placement = Placement.of(settings, options.name, manage=flags.dev)
    tls = Tls(settings, placement.host)
    app = App(program, handlers, path=placement.path, managed=bool(placement.managed))

    with _listen(app, placement, None if settings.insecure else tls, program) as server:
        ids = ", ".join(dict.fromkeys(handler.id for handler in handlers))
        logger.info("Serving admission at %s%s: %s.", server.url, placement.path, ids)
        registrar = None
        if placement.managed:
            client = placement.client(server.address.port)
            registrar = Registrar(program, handlers, placement.managed, client)
        else:
            logger.warning(
                "The API server calls these handlers only if a webhook configuration of yours leads here."
                " To have one kept for you, give --webhook-service, --webhook-url or --webhook-config."
            )
        peers = Peers(program.store, placement.managed, max(options.lease, 3 * _ROUND))
        # The thread withdraws the webhooks as it ends, while they are still answered.
        with in_thread("webhooks", partial(_keep, program, tls, peers, registrar), patience=options.grace / 2):
            yield


def _listen(app: App, placement: Placement, tls: Tls | None, program: Program) -> Server:
    options, deadline = program.options, time.monotonic() + _HANDOVER
    while True:
        try:
            context = tls.context if tls else None
            return Server(app, placement.address, tls=context, threads=options.threads, grace=options.grace / 2)
        except UsageError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.1)


def _keep(program: Program, tls: Tls, peers: Peers, registrar: Registrar | None, done: threading.Event) -> None:
    while not program.indices.complete:
        if done.wait(0.1):
            return
    outage = Outage(logger, "Until Redis is back, the webhook configurations get no new writer: %s")
    while not done.is_set():
        try:
            peers.renew(tls.trust())
            outage.end()
        except redis.RedisError as error:
            if registrar:
                outage.report(error)
        try:
            if registrar and peers.writing:
                registrar.write({*peers.trust, *tls.trust()})
        except Exception:
            logger.exception("The webhook configurations could not be kept.")
        done.wait(_ROUND)

    try:
        last = peers.leave()
    except redis.RedisError:
        last = peers.alone
    if registrar and last:
        registrar.write(tls.trust(), only_persistent=True)
