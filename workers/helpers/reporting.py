"""What becomes a Kubernetes Event: what handlers post, and objects' log lines, without any Secret's data."""

import logging
import threading
from contextlib import suppress

from oarlock._helpers.context import CURRENT
from oarlock._helpers.events import set_poster
from oarlock.common.kube.api import Api
from oarlock.common.logs import objects_logger
from oarlock.common.resources import Json
from oarlock.workers.helpers.events import Events
from oarlock.workers.helpers.secrecy import scrub

_MOST_READERS = 256


class EventFeed:
    def __init__(self) -> None:
        self._events = Events()
        self._level: int | None = None
        self._lock = threading.Lock()
        self._read: dict[str, dict[str, Json]] = {}  # an object's UID -> the Secrets that its handlers got, by UID

    def start(self, api: Api, operator: str, level: int | None) -> None:
        self._level = level
        self._events.start(api, operator)
        set_poster(self.post)
        # A handler would keep Python from printing these lines in a program that has not set logging up.
        objects_logger().addFilter(self)

    def close(self) -> None:
        if self in objects_logger().filters:
            objects_logger().removeFilter(self)
            set_poster(None)
        self._events.close()

    def withhold(self, reader: Json, secret: Json) -> None:
        """Keep this Secret's data out of what is said about the object whose handler has got it."""
        uid = reader["metadata"].get("uid", "")
        with self._lock:
            kept = {"data": dict(secret.get("data") or {}), "metadata": {}}
            self._read[uid] = {**self._read.pop(uid, {}), secret["metadata"]["uid"]: kept}
            if len(self._read) > _MOST_READERS:
                del self._read[next(iter(self._read))]

    def scrubbed(self, uid: str, text: str) -> str:
        for secret in self._read.get(uid, {}).values():
            text = scrub(text, secret)
        return text

    def post(self, reference: Json, *, type: str, reason: str, message: str) -> None:
        texts = [self.scrubbed(reference.get("uid", ""), str(text)) for text in (reason, message)]
        if (call := CURRENT.get(None)) and call.body:
            texts = [self.scrubbed(call.body["metadata"].get("uid", ""), text) for text in texts]
            if call.resource and call.resource.secret:
                texts = [scrub(text, call.body) for text in texts]
        reason, message = texts
        self._events.post(reference, type=type, reason=reason, message=message)

    def filter(self, record: logging.LogRecord) -> bool:
        about, level = getattr(record, "object", None), record.levelno
        if self._level is not None and level >= self._level and isinstance(about, dict) and about.get("uid"):
            type = "Error" if level >= logging.ERROR else "Warning" if level >= logging.WARNING else "Normal"
            with suppress(Exception):  # logging itself reports a line that cannot be formatted
                self.post(about, type=type, reason="Logging", message=record.getMessage())
        return True
