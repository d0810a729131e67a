"""What of an object is kept in Redis."""

import zlib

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


def pack(body: bytes, notes: bytes) -> bytes:
    """What a pass leaves. An object's inputs stand in its body, its annotation and its notes, so it shrinks well."""
    text = b"%b\n%b" % (body, notes)
    # Setting up the largest window and tables would take longer than a small object does.
    bits = min(max(len(text).bit_length(), 10), zlib.MAX_WBITS)
    packer = zlib.compressobj(1, wbits=bits, memLevel=bits - 7)
    return packer.compress(text) + packer.flush()


def unpack(body: bytes | None, packed: bytes | None, notes: bytes | None = None) -> tuple[bytes, bytes]:
    """The latest body and the notes, from the fields of these names. What is missing or damaged comes back empty."""
    try:
        earlier, _, left = zlib.decompress(packed).partition(b"\n") if packed else (b"", b"", notes or b"")
    except zlib.error:
        earlier = left = b""
    return body or earlier, left


def is_newer(version: str, other: str) -> bool:
    """Compare resource versions, which are decimal strings of any length."""
    return (len(version), version) > (len(other), other)
