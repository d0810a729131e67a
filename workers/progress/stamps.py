"""Stamps: what the API server changes in an object's inputs because we write to it, as a mutating webhook may.

A stamp is no change. While a field is as our write left it, its digests are those of the value that it had before.
Any other value there is somebody's edit, and counts.

An annotation lists the stamps, so that they outlast Redis. It cannot say what its own write will leave in a field that
is stamped at every write: a receipt in the notes does, and without one the value that is found counts as ours.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import orjson

from oarlock.common.jsonable import MAPPINGS, dig, same
from oarlock.common.names import Names
from oarlock.common.resources import Json
from oarlock.workers.progress.inputs import Field, Inputs, Snapshot, snapshot

Path: TypeAlias = tuple[str | int, ...]

_RECEIPT = "stamps"
_MOST = 16
_LONGEST_VALUE = 512  # bytes


class Stamp(NamedTuple):
    path: Path
    was: Any  # the value that the baselines know; None for an absent field
    left: str | None  # the digest of what our last write left; None if that is not known
    repeats: bool  # more than one of our writes has changed it


class Unstamped(Inputs):
    """Inputs whose snapshots are those of the body without our stamps. Their values are the real ones."""

    def __init__(self, actual: Inputs, stamps: Sequence[Stamp]) -> None:
        vars(self).update(vars(actual))
        self.stamps = stamps
        body = actual.body
        for stamp in stamps:
            body = _put(body, stamp.path, stamp.was)
        self._known = actual.like(body)

    def snapshot(self, field: Field = None) -> Snapshot:
        return self._known.snapshot(field)

    def readable(self, stored: Any, field: Field) -> Any:
        """With the stamps in it, so that they show in no `diff`."""
        return _redone(self._known.readable(stored, field), self._known.value(field), self.value(field))


def unstamped(inputs: Inputs, names: Names, receipts: dict[str, Json]) -> Inputs:
    """The inputs as they count for the baselines."""
    text, receipt = _annotation(inputs.body, names), receipts.get(_RECEIPT)
    if receipt and text in (None, receipt["text"]):
        listed = [Stamp(tuple(path), *rest) for path, *rest in receipt["stamps"]]
    elif text:
        listed = _decode(text)
    else:
        return inputs
    stamps = []
    for stamp in listed:
        present = snapshot(_get(inputs.body, stamp.path))
        if stamp.left in (None, present.digest):
            stamps.append(stamp._replace(left=present.digest))
        elif stamp.repeats and _is_small(present.value):  # it is edited, and our next write will stamp it again
            stamps.append(Stamp(stamp.path, present.value, present.digest, repeats=True))
    return Unstamped(inputs, stamps) if stamps else inputs


def of(inputs: Inputs) -> Sequence[Stamp]:
    return inputs.stamps if isinstance(inputs, Unstamped) else ()


def after_write(held: Sequence[Stamp], expected: Json, stored: Json, patch: Json, *, learn: bool) -> list[Stamp]:
    """The stamps after a write that nobody else had a part in. `expected` and `stored` are the parts to compare.

    With `learn`, differences outside the handler's `patch` and the stamps that are `held` become new stamps.
    """
    stamps = []
    for stamp in held:
        left = snapshot(_get(stored, stamp.path)).digest
        if stamp.path[0] not in stored or _touches(patch, stamp.path):
            stamps.append(stamp)
        elif left != stamp.left:
            stamps.append(stamp._replace(left=left, repeats=True))
        elif left != snapshot(stamp.was).digest or not learn:  # otherwise whatever stamped it has gone
            stamps.append(stamp)
    for path in _differences(expected, stored, ()) if learn else ():
        was = _get(expected, path)
        known = any(path[: len(stamp.path)] == stamp.path[: len(path)] for stamp in held)
        if len(stamps) < _MOST and _is_small(was) and not known and not _touches(patch, path):
            stamps.append(Stamp(path, was, snapshot(_get(stored, path)).digest, repeats=False))
    return stamps


def encode(stamps: Sequence[Stamp]) -> str | None:
    """The text of the annotation."""
    rows = [[stamp.path, stamp.was, None if stamp.repeats else stamp.left] for stamp in stamps]
    return orjson.dumps(rows, option=orjson.OPT_SORT_KEYS).decode() if rows else None


def remember(stamps: Sequence[Stamp], body: Json, names: Names, receipts: dict[str, Json]) -> None:
    """Leave the receipt. It counts until the annotation becomes another than this body's."""
    text = _annotation(body, names)
    if stamps or text:
        receipts[_RECEIPT] = {"text": text, "stamps": list(stamps)}
    else:
        forget(receipts)


def forget(receipts: dict[str, Json]) -> None:
    receipts.pop(_RECEIPT, None)


def _annotation(body: Json, names: Names) -> str | None:
    text: str | None = (body["metadata"].get("annotations") or {}).get(names.stamps)
    return text


def _decode(text: str) -> list[Stamp]:
    """None from a damaged annotation, which costs the handlers one call."""
    try:
        stamps = [Stamp(tuple(path), was, left, left is None) for path, was, left in orjson.loads(text)]
    except (TypeError, ValueError):
        return []
    return [stamp for stamp in stamps[:_MOST] if _is_valid(stamp)]


def _is_valid(stamp: Stamp) -> bool:
    path = stamp.path
    if not (path and isinstance(path[0], str) and all(isinstance(step, str | int) for step in path)):
        return False
    if path[0] == "metadata":
        return len(path) == 3 and path[1] in ("labels", "annotations") and isinstance(stamp.was, str | None)
    return _is_small(stamp.was)


def _is_small(value: Any) -> bool:
    try:
        return len(orjson.dumps(value)) <= _LONGEST_VALUE
    except orjson.JSONEncodeError:
        return False


def _differences(old: Any, new: Any, path: Path) -> Iterator[Path]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _differences(old.get(key), new.get(key), (*path, key))
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from _differences(*pair, (*path, index))
    elif not same(old, new):
        yield path


def _touches(patch: Any, path: Path) -> bool:
    """Whether a merge patch writes at this path, above it or below it."""
    for step in path:
        if not isinstance(patch, dict):
            break
        if step not in patch:
            return False
        patch = patch[step]
    return True


def _holds(part: Any, step: str | int) -> bool:
    """Whether the step is one into this part, though perhaps to a key that is absent."""
    return isinstance(part, list) and 0 <= step < len(part) if isinstance(step, int) else isinstance(part, MAPPINGS)


def _get(part: Any, path: Path) -> Any:
    for step in path:
        if not _holds(part, step):
            return None
        part = part[step] if isinstance(step, int) else part.get(step)
    return part


def _put(part: Any, path: Path, value: Any) -> Any:
    """A copy with the value at the path. It shares all else with `part`."""
    if not path:
        return value
    step = path[0]
    if part is None and value is not None and isinstance(step, str):
        part = {}
    if not _holds(part, step):
        return part
    copy, inner = part.copy(), _put(_get(part, (step,)), path[1:], value)
    if inner is None and isinstance(step, str):
        copy.pop(step, None)
    else:
        copy[step] = inner
    return copy


def _redone(old: Any, known: Any, actual: Any) -> Any:
    if same(known, actual):
        return old
    if same(old, known):
        return actual
    if not (isinstance(old, dict | None) and isinstance(known, dict | None) and isinstance(actual, dict | None)):
        return old
    parts = {
        key: _redone(*(dig(each, (key,)) for each in (old, known, actual))) for key in (old or {}) | (actual or {})
    }
    return {key: part for key, part in parts.items() if part is not None}
