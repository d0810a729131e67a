"""The keyword arguments that handlers and filter callbacks get."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import orjson

from oarlock._arguments.diff import diff
from oarlock._arguments.patch import Patch
from oarlock._arguments.views import Body
from oarlock._declaring.handlers import Handler
from oarlock.common.logs import ObjectLogger
from oarlock.common.resources import Json, Resource
from oarlock.workers.progress.agenda import Change
from oarlock.workers.progress.record import Entry

if TYPE_CHECKING:
    from oarlock.workers.runtime import Runtime


def object_arguments(
    runtime: "Runtime", resource: Resource, raw: Json, change: Change | None, memo: Any, logger: ObjectLogger
) -> dict[str, Any]:
    """They are built on copies, so that nothing a handler does to them reaches the record."""
    body = Body(copied(raw))
    meta = body.meta
    arguments = {
        **runtime.indices.views,
        "logger": logger,
        "memo": memo,
        "resource": resource,
        "patch": Patch(body=body),
        "body": body,
        "spec": body.spec,
        "meta": meta,
        "status": body.status,
        "uid": meta.uid,
        "name": meta.name,
        "namespace": meta.namespace,
        "labels": meta.labels,
        "annotations": meta.annotations,
    }
    if change:
        old, new = copied([change.old, change.new])
        arguments.update(reason=change.reason, old=old, new=new, diff=diff(old, new))
    return arguments


def try_arguments(handler: Handler, entry: Entry, now: float) -> dict[str, Any]:
    """Those that describe the try itself. Filter callbacks do not get them."""
    present = datetime.fromtimestamp(now, UTC)
    started = datetime.fromtimestamp(entry.started, UTC) if entry.started else present
    return {"param": handler.param, "retry": entry.tries, "started": started, "runtime": present - started}


def copied(value: Any) -> Any:
    return orjson.loads(orjson.dumps(value))
