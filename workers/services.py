"""What the runtime does on behalf of handlers."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from oarlock._context import Call
from oarlock._handlers import Handler
from oarlock.common.resources import Json

if TYPE_CHECKING:
    from oarlock.workers.runtime import Runtime


class Services:
    def bind(self, runtime: "Runtime") -> list[Handler]:
        """Returns the runtime's own handlers, which relay `owns=` and `watches=`."""
        return []

    def close(self) -> None: ...

    def prune(self, earlier: Sequence[Sequence[str]], applied: Sequence[Sequence[str]], owner: Json) -> None:
        raise NotImplementedError

    def post_event(self, reference: Json, *, type: str, reason: str, message: str) -> None:
        raise NotImplementedError

    def apply(self, call: Call, manifest: Json, *, adopt: bool, force: bool) -> Json:
        raise NotImplementedError

    def get(self, call: Call, resource: str | tuple[str, ...], name: str, namespace: str | None) -> Json | None:
        raise NotImplementedError

    def list(
        self, call: Call, resource: str | tuple[str, ...], namespace: str | None, labels: Json | None
    ) -> list[Json]:
        raise NotImplementedError
