"""Keeps the cluster's webhook configurations as the handlers want them."""

import base64
import logging
import time
from collections.abc import Iterable

from oarlock._declaring.handlers import Handler
from oarlock.common.errors import UsageError
from oarlock.common.kube.errors import ApiError, Conflict, Forbidden
from oarlock.common.resources import Json, Resource
from oarlock.web.admission.webhooks import CONFIGURATIONS, build, slugs
from oarlock.workers.program.program import Program

logger = logging.getLogger(__name__)

_REDISCOVER = 30.0


class Registrar:
    def __init__(self, program: Program, handlers: list[Handler], name: str, client: Json) -> None:
        self._api = program.api
        self._options = program.options
        self._name = name
        self._client = client
        self._discovery = program.new_discovery()
        self._discovered = 0.0
        self._slugs = slugs(handlers)
        self._matched: dict[Handler, list[Resource]] = {handler: [] for handler in handlers}
        # What was last sent, and the version that came of it. Comparing with the stored webhooks instead would
        # start a fight with the server's defaults, and with clouds that amend them.
        self._written: dict[Resource, tuple[list[Json], str]] = {}
        self._complaints: dict[object, str] = {}

    def write(self, trust: Iterable[str], *, only_persistent: bool = False) -> None:
        """Bring both configurations up to date. What fails is logged, and left for the next call."""
        if not self._discover():
            return
        bundle = base64.b64encode("".join(sorted(trust)).encode()).decode()
        client = self._client | ({"caBundle": bundle} if bundle else {})
        for trigger, resource in CONFIGURATIONS.items():
            matched = {
                handler: resources
                for handler, resources in self._matched.items()
                if handler.trigger is trigger and (handler.persistent or not only_persistent)
            }
            webhooks = build(matched, self._slugs, name=self._name, client=client, namespaces=self._options.namespaces)
            try:
                self._store(resource, webhooks)
                self._complaints.pop(resource, None)
            except Conflict:
                continue
            except ApiError as error:
                cure = f" Allow get, create and update on {resource.id}." if isinstance(error, Forbidden) else ""
                self._complain(resource, f"The {resource.kind} {self._name} cannot be written: {error}.{cure}")

    def _store(self, resource: Resource, webhooks: list[Json]) -> None:
        stored = self._api.get(resource, None, self._name)
        if not webhooks and not (stored and stored.get("webhooks")):
            return
        if stored is None:
            metadata = {"name": self._name, "labels": {"app.kubernetes.io/managed-by": "oarlock"}}
            body = {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata}
            reply = self._api.request("POST", resource.path(), body=body | {"webhooks": webhooks})
        elif self._written.get(resource) == (webhooks, stored["metadata"]["resourceVersion"]):
            return
        else:
            reply = self._api.request("PUT", resource.path(None, self._name), body=stored | {"webhooks": webhooks})
        self._written[resource] = webhooks, reply["metadata"]["resourceVersion"]
        if reply != stored:
            logger.info("Wrote the %s %s (webhooks: %d).", resource.kind, self._name, len(webhooks))

    def _discover(self) -> bool:
        """False if the API server did not answer: writing then could take a webhook away."""
        if all(self._matched.values()) and time.monotonic() < self._discovered + _REDISCOVER:
            return True
        self._discovery.refresh()
        for handler in self._matched:
            assert handler.selector is not None
            try:
                found = self._discovery.resolve(handler.selector)
                complaint = "the API server has no such kind. Is its CRD installed?"
            except UsageError as error:
                found, complaint = [], str(error)
            except ApiError as error:
                self._complain(self, f"The webhooks' kinds cannot be discovered: {error}")
                return False
            if found:
                self._matched[handler] = sorted(found, key=repr)
            elif not self._matched[handler]:
                self._complain(handler, f"The webhook {handler.id!r} waits for {handler.selector}: {complaint}")
        self._complaints.pop(self, None)
        self._discovered = time.monotonic()
        return True

    def _complain(self, about: object, message: str) -> None:
        if self._complaints.get(about) != message:
            self._complaints[about] = message
            logger.warning("%s", message)
