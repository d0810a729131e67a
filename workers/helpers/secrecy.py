"""Keeps a Secret's data out of what is said about a handler's failure."""

import base64
import binascii
from collections.abc import Iterator

from oarlock.common.resources import Json

_SHORTEST = 4  # anything shorter is in every message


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
