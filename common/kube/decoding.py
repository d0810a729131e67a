"""Parsing JSON that holds many users' objects, any of which may be nested deeper than the parser goes."""

import re
from typing import Any

import orjson

_KEPT_DEPTH = 512  # less than orjson reads and more than it writes, so an object that was cut cannot be stored
_STRING_OR_BRACKET = re.compile(rb'"(?:[^"\\]++|\\.)*+"|[][{}]')


def decode_shared(data: bytes) -> Any:
    """Parse a list or an event. Values that lie too deep become null, so that one object cannot block its kind."""
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError:
        return orjson.loads(_cut(data))


def _cut(data: bytes) -> bytes:
    kept, start, depth = [], 0, 0
    for token in _STRING_OR_BRACKET.finditer(data):
        if token[0] in (b"[", b"{"):
            depth += 1
            if depth == _KEPT_DEPTH:
                kept.append(data[start : token.start()])
        elif token[0] in (b"]", b"}"):
            if depth == _KEPT_DEPTH:
                start = token.end()
            depth -= 1
    return b"null".join([*kept, data[start:]])
