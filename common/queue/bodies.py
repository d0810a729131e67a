"""What of an object is kept in Redis."""

import orjson

from oarlock.common.resources import Json, Resource

_IDENTITY = ("name", "namespace", "uid", "resourceVersion")


def slim(resource: Resource, body: Json) -> bytes:
    """The body without `managedFields`. Of a Secret only its identity, since even its annotations can hold the data."""
    metadata = body["metadata"]
    if resource.secret:
        identity = {name: metadata[name] for name in _IDENTITY if name in metadata}
        return orjson.dumps({"apiVersion": resource.api_version, "kind": resource.kind, "metadata": identity})
    if "managedFields" in metadata:
        body = {**body, "metadata": {name: value for name, value in metadata.items() if name != "managedFields"}}
    return orjson.dumps(body)


def is_newer(version: str, other: str) -> bool:
    """Compare resource versions, which are decimal strings of any length."""
    return (len(version), version) > (len(other), other)
