"""The WSGI app that the API server calls: routes, limits and the AdmissionReview envelope."""

import logging
import ssl
from collections.abc import Iterable
from http import HTTPStatus
from typing import Any
from wsgiref.types import StartResponse, WSGIEnvironment

import orjson

from oarlock._declaring.handlers import OPERATIONS, Handler
from oarlock.common.errors import OarlockError, UsageError
from oarlock.common.kube.errors import ApiError
from oarlock.common.resources import Json
from oarlock.web.admission.review import Reviewer
from oarlock.web.admission.webhooks import slugs
from oarlock.workers.program.program import Program

logger = logging.getLogger(__name__)

BODY_LIMIT = 8 * 1024 * 1024
"""The API server takes requests of 3 MiB, and a review holds the object twice."""

_VERSIONS = ("admission.k8s.io/v1", "admission.k8s.io/v1beta1")


class _Refused(OarlockError):
    """A request that gets an HTTP error in place of a review."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = HTTPStatus(status)


class App:
    """Routes each AdmissionReview to the handlers whose id ends the path."""

    def __init__(self, program: Program, handlers: list[Handler], *, path: str, managed: bool) -> None:
        self._program = program
        self._reviewer = Reviewer(program)
        self._managed = managed
        self._routes = {
            f"{path}/{name}": [handler for handler in handlers if handler.id == id]
            for id, slug in slugs(handlers).items()
            for name in (slug, id)
        }

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        status, headers = HTTPStatus.OK, [("Content-Type", "application/json")]
        try:
            data = orjson.dumps(self._answer(environ))
        except _Refused as refusal:
            status, headers = refusal.status, [("Content-Type", "text/plain; charset=utf-8")]
            data = f"{refusal}\n".encode()
            if status is HTTPStatus.METHOD_NOT_ALLOWED:
                headers.append(("Allow", "POST"))
            elif environ["REQUEST_METHOD"] == "POST":
                logger.warning("Answered %d to POST %.200r: %s", status, environ["PATH_INFO"], refusal)
        start_response(f"{status.value} {status.phrase}", [*headers, ("Content-Length", str(len(data)))])
        return [] if environ["REQUEST_METHOD"] == "HEAD" else [data]

    def _answer(self, environ: WSGIEnvironment) -> Json:
        path = environ["PATH_INFO"].encode("latin-1").decode(errors="replace")
        posted, handlers = environ["REQUEST_METHOD"] == "POST", self._routes.get(path)
        if not self._program.indices.complete:
            raise _Refused(503, "The operator's indices are still being filled.")
        if not posted and path == "/healthz":
            return {}
        if handlers is None and not (posted and self._managed):
            raise _Refused(404, "There is no admission handler at this path. It should end in a handler's id.")
        if not posted:
            raise _Refused(405, "POST an AdmissionReview here.")

        review = _parse(_read(environ))
        request = review["request"]
        if handlers is None:
            # Another release of the fleet wrote the configuration. Refusing would make each rollout an outage.
            logger.warning("Allowed a request for %.200r, a handler that this release does not have.", path)
            warning = f"{self._program.options.name} did not check this: the release that answered has no such webhook"
            response: Json = {"allowed": True, "warnings": [warning]}
        else:
            try:
                response = self._reviewer.review(handlers, request, _headers(environ), _peer(environ))
            except UsageError as error:
                raise _Refused(400, str(error)) from None
            except ApiError as error:
                raise _Refused(503, f"The API server did not say what this kind is: {error}") from None
        return {
            "apiVersion": review["apiVersion"],
            "kind": "AdmissionReview",
            "response": {"uid": request["uid"], **response},
        }


def _read(environ: WSGIEnvironment) -> bytes:
    if int(environ.get("CONTENT_LENGTH") or 0) <= BODY_LIMIT:
        try:
            data: bytes = environ["wsgi.input"].read(BODY_LIMIT + 1)  # a chunked body states no length
        except OSError:
            raise _Refused(400, "The body is incomplete.") from None
        if len(data) <= BODY_LIMIT:
            return data
    raise _Refused(413, f"The body is larger than {BODY_LIMIT >> 20} MiB.")


def _parse(data: bytes) -> Json:
    try:
        review: Json = orjson.loads(data)
        orjson.dumps(review)  # it reads deeper nesting than it writes
    except (orjson.JSONDecodeError, orjson.JSONEncodeError):
        raise _Refused(400, "The body is not JSON, or is nested too deeply.") from None
    if not isinstance(review, dict) or review.get("apiVersion") not in _VERSIONS:
        raise _Refused(400, f"The body is not an AdmissionReview of {_VERSIONS[0]}.")
    for field, kind, required in _SHAPE:
        value: Any = review
        for step in field.split("."):
            value = (value or {}).get(step)  # each parent has been checked by now
        if not (isinstance(value, kind) or (value is None and not required)):
            raise _Refused(400, f"The review's {field} is missing or of the wrong type.")
    if review["request"]["operation"] not in OPERATIONS:
        raise _Refused(400, f"The review's request.operation is none of {', '.join(sorted(OPERATIONS))}.")
    return review


_SHAPE: list[tuple[str, type, bool]] = [
    *((field, dict, True) for field in ("request", "request.resource")),
    *((f"request.{field}", str, True) for field in ("uid", "operation", "resource.version", "resource.resource")),
    *((f"request.{field}", str, False) for field in ("resource.group", "subResource", "name", "namespace")),
    ("request.userInfo", dict, False),
    *(
        (f"request.{body}{field}", dict, False)
        for body in ("object", "oldObject")
        for field in ("", ".metadata", ".metadata.labels", ".metadata.annotations")
    ),
]


def _headers(environ: WSGIEnvironment) -> dict[str, str]:
    return {
        key.removeprefix("HTTP_").replace("_", "-").title(): value
        for key, value in environ.items()
        if key.startswith(("HTTP_", "CONTENT_"))
    }


def _peer(environ: WSGIEnvironment) -> Json:
    connection = environ.get("gunicorn.socket")
    return dict(connection.getpeercert() or {}) if isinstance(connection, ssl.SSLSocket) else {}
