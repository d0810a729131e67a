"""What the runtime does on behalf of handlers."""

import builtins
import traceback
from collections.abc import Sequence
from typing import TYPE_CHECKING

from oarlock._declaring.handlers import Handler
from oarlock._helpers.context import Call
from oarlock._settings import Settings
from oarlock.common.errors import UsageError
from oarlock.common.kube.api import Api
from oarlock.common.kube.discovery import Discovery
from oarlock.common.resources import Json, Resource
from oarlock.workers.helpers.applying import Applier
from oarlock.workers.helpers.reading import Reader, place
from oarlock.workers.helpers.reporting import EventFeed
from oarlock.workers.program.links import link_handlers
from oarlock.workers.program.results import safe_message

if TYPE_CHECKING:
    from oarlock.workers.runtime import Runtime


class Services:
    """It is made before the startup handlers run, started once there is an `Api`, and bound if there is a Redis."""

    def __init__(self) -> None:
        self._feed = EventFeed()
        self._started = False

    def start(self, api: Api, operator: str, settings: Settings) -> None:
        self._feed.start(api, operator, settings.events_level)
        self._discovery = Discovery(api)
        self._reader = Reader(api)
        self._applier = Applier(api, self._discovery, self._reader, operator)
        self._started = True

    def bind(self, runtime: "Runtime") -> builtins.list[Handler]:
        """Returns the runtime's own handlers, which have the kinds in `owns=` and `watches=` watched."""
        self._reader.store, self._reader.namespaces = runtime.store, runtime.options.namespaces
        return link_handlers(runtime.program.registry.handlers)

    def close(self) -> None:
        self._feed.close()

    def post_event(self, reference: Json, *, type: str, reason: str, message: str) -> None:
        self._feed.post(reference, type=type, reason=reason, message=message)

    def scrubbed(self, uid: str, text: str) -> str:
        """The text without the data of the Secrets that this object's handlers have been given."""
        return self._feed.scrubbed(uid, text)

    def explain(self, resource: Resource, body: Json, error: BaseException) -> tuple[str, bool]:
        """A handler's error without the data of any Secret that it has seen, and whether its trace may hold some."""
        uid, trace = body["metadata"].get("uid", ""), "".join(traceback.format_exception(error))
        message = self.scrubbed(uid, safe_message(resource, body, error))
        return message, resource.secret or self.scrubbed(uid, trace) != trace

    def apply(self, call: Call, manifest: Json, *, adopt: bool, force: bool) -> Json:
        self._require_start("apply")
        return self._handed(call, self._applier.apply(call, manifest, adopt=adopt, force=force))

    def prune(
        self, earlier: Sequence[Sequence[str]], applied: Sequence[Sequence[str]], owner: Json, receipts: dict[str, Json]
    ) -> None:
        self._applier.prune(earlier, applied, owner, receipts)

    def get(self, call: Call, resource: str | tuple[str, ...], name: str, namespace: str | None) -> Json | None:
        self._require_start("get")
        kind = self._discovery.find(resource)
        where = place(call, kind, namespace)
        if kind.namespaced and where is None:
            raise UsageError(f"get() does not know in which namespace to look for {name!r}. Name one with namespace=.")
        if "/" in name or name in (".", ".."):
            return None  # no object has such a name
        body = self._reader.get(call, kind, where, name)
        return body and self._handed(call, body)

    def list(
        self, call: Call, resource: str | tuple[str, ...], namespace: str | None, labels: Json | None
    ) -> builtins.list[Json]:
        self._require_start("list")
        kind = self._discovery.find(resource)
        bodies = self._reader.select(call, kind, place(call, kind, namespace), labels)
        return [self._handed(call, body) for body in bodies]

    def _require_start(self, helper: str) -> None:
        if not self._started:
            raise UsageError(f"{helper}() works only after startup and login. Until then, use a Kubernetes client.")

    def _handed(self, call: Call, body: Json) -> Json:
        if call.body and (body.get("apiVersion"), body.get("kind")) == ("v1", "Secret"):
            self._feed.withhold(call.body, body)
        return body
