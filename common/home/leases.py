"""The `coordination.k8s.io` Leases that say which Redis serves an operator's name in which namespaces."""

import hashlib
import math
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime

from oarlock.common.kube.api import Api
from oarlock.common.kube.errors import ApiError, NotFound
from oarlock.common.kube.namespaces import is_literal, matches
from oarlock.common.names import DOMAIN
from oarlock.common.options import Options
from oarlock.common.queue.connection import describe
from oarlock.common.queue.home import Pause
from oarlock.common.resources import Json, Resource

LEASES = Resource("coordination.k8s.io", "v1", "leases", "Lease")

_OPERATOR, _REDIS, _NAMESPACES = f"{DOMAIN}/operator", f"{DOMAIN}/redis", f"{DOMAIN}/namespaces"
_PAUSED, _RESUMED = f"{DOMAIN}/paused-at", f"{DOMAIN}/resumed-at"
_SECONDS = 3.0


def places(operator: str, patterns: Sequence[str]) -> tuple[str, list[str]]:
    """The Leases' name and namespaces: one in each namespace that is served by name, or else one in `default`."""
    if all(map(is_literal, patterns)):
        return f"{operator}.{DOMAIN}", sorted(patterns) or ["default"]
    digest = hashlib.blake2b(" ".join(sorted(patterns)).encode(), digest_size=4).hexdigest()
    return f"{operator}.{digest}.{DOMAIN}", ["default"]


def overlap(ours: Sequence[str], theirs: Sequence[str]) -> bool:
    """Whether two fleets surely share a namespace. Two different globs may not."""
    if not ours or not theirs or set(ours) & set(theirs):
        return True
    return any(is_literal(name) and matches(b, name) for a, b in ((ours, theirs), (theirs, ours)) for name in a)


class ClusterLease:
    """One Lease as it was read. Anyone may have edited it."""

    def __init__(self, body: Json) -> None:
        self.body = body
        self.metadata: Json = body["metadata"]
        self._spec: Json = body.get("spec") or {}
        self._annotations: dict[str, str] = self.metadata.get("annotations") or {}
        self.holder: str = self._spec.get("holderIdentity") or ""
        self.seconds: int = self._spec.get("leaseDurationSeconds") or 0
        self.redis = self._annotations.get(_REDIS, "an unknown address")
        self.patterns = self._annotations.get(_NAMESPACES, "").split()

    def __str__(self) -> str:
        return f"{self.metadata['namespace']}/{self.metadata['name']}"

    @property
    def recent(self) -> bool:
        """Whether it is in force by this host's clock."""
        return _milliseconds(self._spec.get("renewTime")) / 1000 + self.seconds > time.time()

    @property
    def pause(self) -> Pause:
        paused, resumed = (_milliseconds(self._annotations.get(key)) for key in (_PAUSED, _RESUMED))
        return Pause(paused > resumed, max(paused, resumed))


class ClusterLeases:
    """Reads and writes one fleet's Leases. Each write is on condition of the version that was read."""

    def __init__(self, api: Api, options: Options) -> None:
        self.name, self.namespaces = places(options.name, options.namespaces)
        self.renewal = max(options.lease / 2, len(self.namespaces))  # seconds; at most one Lease a second
        self._api = api
        self._options = options
        self._redis = describe(options.redis)

    def read(self, namespace: str) -> ClusterLease:
        """A Lease that does not exist has no holder and no version."""
        try:
            return ClusterLease(self._api.request("GET", LEASES.path(namespace, self.name), timeout=_SECONDS))
        except NotFound:
            return ClusterLease({"metadata": {"namespace": namespace, "name": self.name}})

    def neighbours(self) -> list[ClusterLease]:
        """This name's other Leases that are in force for some of our namespaces, if we may list them."""
        params = {"labelSelector": f"{_OPERATOR}={self._options.name}"}
        try:
            items = self._api.request("GET", LEASES.path(None), params=params, timeout=_SECONDS)["items"]
        except ApiError as error:
            if error.transient:
                raise
            return []
        return [
            lease
            for lease in map(ClusterLease, items or ())
            if not (lease.metadata["name"] == self.name and lease.metadata["namespace"] in self.namespaces)
            and lease.recent
            and overlap(self._options.namespaces, lease.patterns)
        ]

    def write(self, lease: ClusterLease, holder: str, pause: Pause) -> None:
        """Take or renew a Lease or, with no `holder`, give it up."""
        metadata, options = lease.metadata, self._options
        annotations = {k: v for k, v in (metadata.get("annotations") or {}).items() if k not in (_PAUSED, _RESUMED)}
        annotations |= {_REDIS: self._redis, _NAMESPACES: " ".join(options.namespaces)}
        if pause.decided:
            annotations[_PAUSED if pause.paused else _RESUMED] = _moment(pause.decided / 1000)
        labels = (metadata.get("labels") or {}) | {_OPERATOR: options.name}
        body = {
            "metadata": metadata | {"labels": labels, "annotations": annotations},
            "spec": {
                "holderIdentity": holder,
                "leaseDurationSeconds": math.ceil(3 * self.renewal),
                "renewTime": _moment(time.time()),
            },
        }
        method, name = ("PUT", self.name) if "resourceVersion" in metadata else ("POST", None)
        self._api.request(method, LEASES.path(metadata["namespace"], name), body=body, timeout=_SECONDS)


def _moment(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def _milliseconds(moment: str | None) -> int:
    with suppress(ValueError, OverflowError):
        return round(datetime.fromisoformat(moment or "").timestamp() * 1000)
    return 0
