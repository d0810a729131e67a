"""Which of several kinds of one name the operator has been handling, for a process that has only just started."""

from contextlib import suppress

import redis

from oarlock.common.kube.api import METADATA_ONLY, Api
from oarlock.common.kube.errors import ApiError
from oarlock.common.kube.namespaces import is_literal
from oarlock.common.names import Names
from oarlock.common.options import Options
from oarlock.common.queue.store import Store
from oarlock.common.resources import Resource


def is_in_use(api: Api, store: Store | None, options: Options, resource: Resource) -> bool:
    """Whether the fleet watches the kind, or one of its first objects carries the operator's annotations."""
    with suppress(redis.RedisError):
        if store and any(scope.kind == resource.id for scope in store.scopes()):
            return True
    marker, named = Names.of(options.name, resource).marker, all(map(is_literal, options.namespaces))
    for namespace in options.namespaces if named and options.namespaces else [None]:
        with suppress(ApiError):
            items, _ = next(api.pages(resource, namespace, accept=METADATA_ONLY))
            if any(marker in (item["metadata"].get("annotations") or ()) for item in items):
                return True
    return False
