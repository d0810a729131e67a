"""Turns one admission request into a handler's call, and that into the response."""

import base64
import logging
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import orjson

from oarlock._arguments.diff import diff
from oarlock._arguments.views import Body
from oarlock._declaring.handlers import Handler, Trigger
from oarlock._errors import AdmissionError, PermanentError, TemporaryError
from oarlock._helpers.context import Call
from oarlock.common.kube import namespaces
from oarlock.common.kube.discovery import Discovery
from oarlock.common.logs import ObjectLogger
from oarlock.common.plan import SINGLE_SHARD
from oarlock.common.queue.keys import object_key
from oarlock.common.resources import Json, Resource
from oarlock.web.admission.webhooks import operations_of
from oarlock.workers.helpers.secrecy import scrub
from oarlock.workers.program.calls import copied, object_arguments, try_arguments
from oarlock.workers.progress.matching import matches_state
from oarlock.workers.progress.record import BLANK
from oarlock.workers.runtime import Runtime


class Reviewer:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._discovery = Discovery(runtime.api)  # its own, so that no request waits for another thread's refresh

    def review(self, handlers: Sequence[Handler], request: Json, headers: Mapping[str, str], sslpeer: Json) -> Json:
        """Call the first of the handlers that is for this request. They share an id, and so a function.

        Raises `UsageError` for a kind that the cluster does not have, and `ApiError`.
        """
        runtime, named = self._runtime, request["resource"]
        resource = self._discovery.find((named.get("group") or "", named["version"], named["resource"]))
        if resource.namespaced and not namespaces.matches(runtime.options.namespaces, request.get("namespace")):
            return {"allowed": True}

        old, new = request.get("oldObject"), request.get("object")
        body = (old if new is None else new) or {}
        metadata = body.get("metadata") or {}
        # The options of a CONNECT have no metadata of their own.
        identity = {key: metadata.get(key) or request.get(key) or None for key in ("name", "namespace")}
        if not resource.namespaced:
            identity["namespace"] = None
        # Without a UID its lines do not become Events, which a dry run or a refusal must not leave behind.
        logger = ObjectLogger(resource, {"metadata": identity})
        memo = runtime.memos.get(SINGLE_SHARD, object_key(resource.id, metadata.get("uid") or ""))
        warnings: list[Any] = []
        before, after = copied([old, new])
        arguments = {
            **object_arguments(runtime, resource, body, None, memo, logger),
            **identity,
            "old": None if before is None else Body(before),
            "new": None if after is None else Body(after),
            "diff": diff(before, after),
            "operation": request["operation"],
            "subresource": request.get("subResource") or None,
            "dryrun": bool(request.get("dryRun")),
            "userinfo": request.get("userInfo") or {},
            "headers": headers,
            "sslpeer": sslpeer,
            "warnings": warnings,
        }

        # `oarlock.get` and `oarlock.list` look beside this.
        subject = {**body, "metadata": metadata | {key: value for key, value in identity.items() if value}}
        scrubbed = partial(runtime.services.scrubbed, metadata.get("uid", ""))

        response: Json = {"allowed": True}
        for handler in (handler for handler in handlers if _is_for(handler, resource, request)):
            started, outcome = time.monotonic(), "succeeded"
            try:
                if not matches_state(handler, body, lambda: arguments):
                    continue
                self._call(handler, resource, subject, arguments)
                response |= self._patch(handler, new, arguments, logger)
            except (Exception, SystemExit) as error:
                outcome = "refused" if isinstance(error, AdmissionError) else "failed"
                response = _refusal(error, scrubbed)
                _log_refusal(logger, handler, error, scrubbed, [b for b in (old, new) if b] if resource.secret else [])
            runtime.metrics.handler_calls.labels(resource.id, handler.id, outcome).inc()
            runtime.metrics.handler_seconds.labels(resource.id, handler.id).observe(time.monotonic() - started)
            break
        if warnings:
            response["warnings"] = [" ".join(_text(warning).split()) for warning in warnings]  # each is a header
        return response

    def _call(self, handler: Handler, resource: Resource, body: Json, arguments: dict[str, Any]) -> None:
        arguments = arguments | try_arguments(handler, BLANK, time.time())
        self._runtime.loop.invoke(Call(handler, arguments, self._runtime.services, resource, body))

    def _patch(self, handler: Handler, new: Json | None, arguments: dict[str, Any], logger: ObjectLogger) -> Json:
        if arguments["patch"] and (handler.trigger is Trigger.VALIDATE or new is None):
            why = "only on.mutate may patch" if handler.trigger is Trigger.VALIDATE else "a deletion cannot be patched"
            self._runtime.warn_once(logger, ("patch", handler.id), f"The patch of {handler.id!r} is dropped: {why}.")
        elif operations := arguments["patch"].as_json_patch(new):
            return {"patchType": "JSONPatch", "patch": base64.b64encode(orjson.dumps(operations)).decode()}
        return {}


def _is_for(handler: Handler, resource: Resource, request: Json) -> bool:
    # A handler that names no version takes the one that it is sent: passing it over would let the request through.
    selector = handler.selector
    if selector is None or not selector.matches(resource if selector.fn else replace(resource, preferred=True)):
        return False
    subresource = request.get("subResource") or None
    return request["operation"] in operations_of(handler) and handler.subresource in ("*", subresource)


def _refusal(error: BaseException, scrubbed: Callable[[str], str]) -> Json:
    code = error.code if isinstance(error, AdmissionError) else None
    valid = isinstance(code, int) and 400 <= code <= 599
    message = scrubbed(_text(error) or repr(error))
    return {"allowed": False, "status": {"message": message, "code": code if valid else 500}}


def _log_refusal(
    logger: ObjectLogger, handler: Handler, error: BaseException, scrubbed: Callable[[str], str], secrets: list[Json]
) -> None:
    deliberate = isinstance(error, TemporaryError | PermanentError)
    text = scrubbed(_text(error) if deliberate else "".join(traceback.format_exception(error)))
    for secret in secrets:
        text = scrub(text, {"metadata": {}} | secret)
    if deliberate:
        logger.log(logging.INFO, "Handler %r refused the request: %s", handler.id, text)
    else:
        logger.error("Handler %r failed, so the request is refused.\n%s", handler.id, text)


def _text(value: object) -> str:
    return str(value).encode(errors="backslashreplace").decode()
