"""What the runtime does on behalf of handlers."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from oarlock._context import Call
from oarlock._handlers import Handler
from oarlock._settings import Settings
from oarlock.common.kube.api import Api
from oarlock.common.resources import Json
from oarlock.workers.reporting import Reporter

if TYPE_CHECKING:
    from oarlock.workers.runtime import Runtime


class Services:
    def __init__(self) -> None:
        self._reporter = Reporter()

    def start(self, api: Api, operator: str, settings: Settings) -> None:
        self._reporter.start(api, operator, settings.events_level)

    def bind(self, runtime: "Runtime") -> list[Handler]:
        """Returns the runtime's own handlers, which relay `owns=` and `watches=`."""
        self.start(runtime.api, runtime.options.name, runtime.settings)
        return []

    def close(self) -> None:
        self._reporter.close()

    def prune(self, earlier: Sequence[Sequence[str]], applied: Sequence[Sequence[str]], owner: Json) -> None:
        raise NotImplementedError

    def post_event(self, reference: Json, *, type: str, reason: str, message: str) -> None:
        self._reporter.post(reference, type=type, reason=reason, message=message)

    def apply(self, call: Call, manifest: Json, *, adopt: bool, force: bool) -> Json:
        raise NotImplementedError

    def get(self, call: Call, resource: str | tuple[str, ...], name: str, namespace: str | None) -> Json | None:
        raise NotImplementedError

    def list(
        self, call: Call, resource: str | tuple[str, ...], namespace: str | None, labels: Json | None
    ) -> list[Json]:
        raise NotImplementedError
