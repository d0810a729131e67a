"""How an object's body and notes are stored in Redis."""

import zlib
from contextlib import suppress

import orjson

from oarlock.common.resources import Json, Resource

_IDENTITY = ("name", "namespace", "uid", "resourceVersion", "labels")

# A zlib dictionary of the text in most objects and notes. It is part of the layout: no byte of it may change.
_DICTIONARY = (
    rb'"ownerReferences":[{"blockOwnerDeletion":true,"controller":true,"finalizers":[".oarlock.dev/finalizer"],'
    rb'"status":{"conditions":[{"lastTransitionTime":"message":"observedGeneration":"reason":"status":"True","type":'
    rb'"kubectl.kubernetes.io/last-applied-configuration":"app.kubernetes.io/name":'
    rb'{"record":{"v":1,"uid":"","serial":1,"created":true,"state":"Ready","settled":{"":""},"handlers":{"'
    rb'":{"done":"create"},"":{"baseline":""}},"values":{"":{"spec":{"},"metadata":{"labels":{"}}}}},"worked":1'
    rb'{"apiVersion":"/v1","kind":"","metadata":{"annotations":{".oarlock.dev/kopf-managed":"yes","'
    rb'.oarlock.dev/progress":"{\"v\":1,\"uid\":\"\",\"serial\":1,\"created\":true,\"state\":\"Ready\",'
    rb"\"settled\":{\"\":\"\"},\"handlers\":{\"\":{\"done\":\"create\"},\"\":{\"baseline\":\"\"}},"
    rb'\"values\":{\"\":{\"spec\":{\"},\"metadata\":{\"labels\":{\"}}}}}",".oarlock.dev/state":"Ready"},'
    rb'"creationTimestamp":"20Z","generation":1,"labels":{"},"name":"","namespace":"","resourceVersion":"","uid":"'
)


def slim(resource: Resource, body: Json) -> bytes:
    """The body without `managedFields`. Of a Secret only its identity and labels: annotations can hold its data."""
    metadata = body["metadata"]
    if resource.secret:
        identity = {name: metadata[name] for name in _IDENTITY if name in metadata}
        return orjson.dumps({"apiVersion": resource.api_version, "kind": resource.kind, "metadata": identity})
    if "managedFields" in metadata:
        body = {**body, "metadata": {name: value for name, value in metadata.items() if name != "managedFields"}}
    return orjson.dumps(body)


def placeholder(key: str, name: str, version: str) -> bytes:
    """In place of a body that is lost or damaged. It is in no version of its kind, so readers fetch the object."""
    namespace, _, name = name.rpartition("/")
    identity = {"name": name, "uid": key.partition("/")[2], "resourceVersion": version}
    return orjson.dumps({"apiVersion": "", "metadata": identity | ({"namespace": namespace} if namespace else {})})


def pack(body: bytes, notes: bytes) -> bytes:
    """Compress a body and its notes together, as the body, its annotation and the notes repeat the same inputs."""
    text = b"%b\n%b" % (body, notes)
    # Setting up the largest window and tables would take longer than a small object does.
    bits = min((len(_DICTIONARY) + len(text)).bit_length(), zlib.MAX_WBITS)
    packer = zlib.compressobj(1, wbits=bits, memLevel=bits - 7, zdict=_DICTIONARY)
    return packer.compress(text) + packer.flush()


def unpack(body: bytes | None, packed: bytes | None, notes: bytes | None = None) -> tuple[bytes, bytes]:
    """The latest body and the notes, from the fields of these names. What is missing or damaged comes back empty."""
    if not packed:
        return body or b"", notes or b""
    unpacker, text = zlib.decompressobj(zdict=_DICTIONARY), b""
    with suppress(zlib.error):
        text = unpacker.decompress(packed)
    earlier, _, left = (text if unpacker.eof else b"").partition(b"\n")
    return body or earlier, left


def is_newer(version: str, other: str) -> bool:
    """Whether `version` may be the later one. Only decimal versions have an order; any other is newer if it differs."""
    return version != other and bool(version) and not is_older(version, other)


def is_older(version: str, other: str) -> bool:
    """Whether `version` is certainly the earlier one."""
    return version.isdecimal() and other.isdecimal() and (len(version), version) < (len(other), other)
