"""The little that read-only endpoints need of a web framework."""

from collections.abc import Callable, Iterable, Mapping
from http import HTTPStatus
from typing import NamedTuple, TypeAlias
from urllib.parse import parse_qsl
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

import orjson

_HEADERS = (
    (
        "Content-Security-Policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; base-uri 'none';"
        " form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    ),
    ("X-Content-Type-Options", "nosniff"),
    ("Referrer-Policy", "no-referrer"),
    ("Cache-Control", "no-store"),
    ("Allow", "GET, HEAD"),
)


class Reply(NamedTuple):
    body: bytes
    type: str = "text/plain; charset=utf-8"
    status: int = 200

    @classmethod
    def json(cls, value: object, status: int = 200) -> "Reply":
        return cls(orjson.dumps(value, option=orjson.OPT_APPEND_NEWLINE), "application/json", status)


Route: TypeAlias = Callable[[Mapping[str, str]], Reply]  # it gets the query


def router(routes: Mapping[str, Route]) -> WSGIApplication:
    def app(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        method, route = environ["REQUEST_METHOD"], routes.get(environ.get("PATH_INFO") or "/")
        if route is None:
            reply = Reply(f"Not found. There is {', '.join(routes)}.\n".encode(), status=404)
        elif method not in ("GET", "HEAD"):
            reply = Reply(b"This is read-only.\n", status=405)
        else:
            reply = route(dict(parse_qsl(environ.get("QUERY_STRING", ""))))
        headers = [("Content-Type", reply.type), ("Content-Length", str(len(reply.body))), *_HEADERS]
        start_response(f"{reply.status} {HTTPStatus(reply.status).phrase}", headers)
        return [] if method == "HEAD" else [reply.body]

    return app
