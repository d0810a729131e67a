"""Keeps a Secret's data out of logs, records and Events."""

import base64
import binascii
import threading
import traceback
from collections.abc import Iterator

from oarlock.common.resources import Json, Resource
from oarlock.workers.helpers.recent import remember
from oarlock.workers.progress.outcome import describe

_SHORTEST = 4  # anything shorter is in every message
_MOST_READERS = 256


class Secrets:
    """The Secrets that each object's handlers have been given, so that what is said about it can be scrubbed."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._given: dict[str, dict[str, Json]] = {}  # an object's UID -> its Secrets, by their UID

    def withhold(self, reader: Json, secret: Json) -> None:
        uid = reader["metadata"].get("uid", "")
        with self._lock:
            kept = {"data": dict(secret.get("data") or {}), "metadata": {}}
            remember(self._given, uid, {**self._given.get(uid, {}), secret["metadata"]["uid"]: kept}, _MOST_READERS)

    def scrubbed(self, uid: str, text: str) -> str:
        for secret in self._given.get(uid, {}).values():
            text = scrub(text, secret)
        return text

    def explain(self, resource: Resource, body: Json, error: BaseException) -> tuple[str, bool]:
        """The scrubbed message of an error in an object's handler, and whether its trace may hold a Secret's data."""
        uid, trace = body["metadata"].get("uid", ""), "".join(traceback.format_exception(error))
        message = scrub(describe(error), body) if resource.secret else describe(error)
        return self.scrubbed(uid, message), resource.secret or self.scrubbed(uid, trace) != trace


def scrub(text: str, secret: Json) -> str:
    for value in sorted(set(_spellings(secret)), key=len, reverse=True):
        if len(value) >= _SHORTEST:
            text = text.replace(value, "[withheld]")
    return text


def _spellings(secret: Json) -> Iterator[str]:
    for encoded in (secret.get("data") or {}).values():
        yield encoded
        try:
            raw = base64.b64decode(encoded)
        except binascii.Error:
            continue
        text = raw.decode(errors="replace")
        yield from (text, text.strip(), repr(text)[1:-1], repr(raw)[2:-1])
    yield from (secret["metadata"].get("annotations") or {}).values()
