"""One object in two versions of its kind."""

from dataclasses import replace

from oarlock.common.jsonable import dig
from oarlock.common.kube.api import Api
from oarlock.common.kube.errors import ApiError
from oarlock.common.resources import Json, Resource


def in_both(api: Api, resource: Resource, body: Json, other: str) -> tuple[Json, Json] | None:
    """One state of an object: in the apiVersion `other`, and in `resource`'s as `body` is. It may be later than `body`.

    None if the API server does not give it. Raises an `ApiError` if it may yet.
    """
    metadata = body["metadata"]
    namespace, name = metadata.get("namespace"), metadata["name"]
    try:
        there = api.request("GET", replace(resource, version=other.rpartition("/")[2]).path(namespace, name))
        if _state(there) == _state(body):
            return there, body
        # It has just changed, so that state cannot have been compacted away.
        exactly = {"resourceVersion": there["metadata"]["resourceVersion"], "resourceVersionMatch": "Exact"}
        page = api.request(
            "GET", resource.path(namespace), params={"fieldSelector": f"metadata.name={name}", **exactly}
        )
    except ApiError as error:
        if error.transient:
            raise
        return None
    for here in page.get("items") or ():
        if _state(here) == _state(there) and here["metadata"]["uid"] == metadata["uid"]:
            return there, {"apiVersion": resource.api_version, "kind": resource.kind, **here}
    return None


def written_in(body: Json, annotation: str) -> str | None:
    """The apiVersion of the request that last changed an annotation, if the body's `managedFields` tell."""
    for write in body["metadata"].get("managedFields") or ():
        if dig(write, ("fieldsV1", "f:metadata", "f:annotations", f"f:{annotation}")) is not None:
            version: str | None = write.get("apiVersion")
            return version
    return None


def _state(body: Json) -> tuple[str, str]:
    return body["metadata"]["uid"], body["metadata"]["resourceVersion"]
