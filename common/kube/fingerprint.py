"""Telling one cluster from another, by objects that are made with a cluster and last as long as it does."""

from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any, TypeAlias

from oarlock.common.kube.api import Api
from oarlock.common.kube.connections import Connection
from oarlock.common.kube.credentials import Credentials
from oarlock.common.kube.errors import ApiError

Fingerprint: TypeAlias = dict[str, str]
"""The UIDs of those of these objects that could be had. A restore of etcd, a new CA or a proxy changes neither."""

NAMESPACE = "kube-system"  # reading it takes a right
LEVEL = "exempt"  # the built-in priority level that serves health checks, and is named in every reply to one

_LEVEL_HEADER = b"x-kubernetes-pf-prioritylevel-uid"
_SECONDS = 5.0


class ListeningApi(Api):
    """Shows `hear` the UID of the priority level that served each reply, before the reply is used. `hear` may raise."""

    def __init__(self, credentials: Credentials, hear: Callable[[str], object], **settings: Any) -> None:
        super().__init__(credentials, **settings)
        self._hear = hear

    def _send(self, call: Any, session: Any) -> Connection:
        connection = super()._send(call, session)
        try:
            connection.read_head()
            if level := connection.headers.get(_LEVEL_HEADER):
                self._hear(level.decode("latin-1"))
        except BaseException:
            self._give_back(call, session.pool, connection)
            raise
        return connection


def take_fingerprint(credentials: Credentials) -> tuple[Fingerprint, set[str]]:
    """The fingerprint, and the priority levels that replied. Raises `ApiError` if waiting may bring a better one."""
    found: Fingerprint = {}
    levels: list[str] = []
    with closing(ListeningApi(credentials, levels.append)) as api:
        with suppress(ApiError):  # only the reply's header counts, and its body is no JSON
            api.request("GET", "/livez", accept="*/*", timeout=_SECONDS)
        if levels:
            found[LEVEL] = levels[-1]
        try:
            body = api.request("GET", f"/api/v1/namespaces/{NAMESPACE}", timeout=_SECONDS)
            found[NAMESPACE] = body["metadata"]["uid"]
        except ApiError as error:
            if error.transient:
                raise
    return found, set(levels)


def difference(one: Fingerprint, other: Fingerprint) -> str | None:
    """The object whose UIDs differ. The surest that both have decides, and with none in common nothing is known."""
    name = next((name for name in (NAMESPACE, LEVEL) if name in one and name in other), None)
    return name if name and one[name] != other[name] else None
