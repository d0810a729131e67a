"""Tells a conversion's doing from what users have written in a new version, and the old version does not show."""

from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any, TypeAlias

import orjson

from oarlock.common.jsonable import dig, same
from oarlock.common.resources import Json

Path: TypeAlias = tuple[str, ...]

ANYWHERE: Collection[Path] = ((),)
_SHARED = ("apiVersion", "kind", "metadata")  # no user's edit to these is hidden from a version


def written_outside(source: str, target: str, managed_fields: list[Json] | None) -> Collection[Path]:
    """The paths of the version `target` at or below which users may have written through any version but `source`."""
    # The API server drops them if a version's schema does not fit the object, and starts afresh at the next apply.
    if not managed_fields or any(write.get("manager") == "before-first-apply" for write in managed_fields):
        return ANYWHERE
    paths: set[Path] = set()
    for write in managed_fields:
        if write.get("apiVersion") != source:
            owned = _owned(write.get("fieldsV1") or {}, ())
            paths.update(owned if write.get("apiVersion") == target else (path[:1] for path in owned))
    return paths


def converted(before: Json, after: Json, written: Collection[Path]) -> Json:
    """`after`, without the values in `written` places that `before` has neither there nor anywhere else."""
    gone, arrived = Counter(_only_in(before, after)), Counter(_only_in(after, before))

    def keep(old: Any, new: Any, path: Path) -> Any:
        if same(old, new) or (path and path[0] in _SHARED):
            return new
        if isinstance(new, dict) and new:
            parts = {key: keep(dig(old, (key,)), part, (*path, key)) for key, part in new.items()}
            kept = {key: part for key, part in parts.items() if part is not None or new[key] is None}
            return kept if kept or isinstance(old, dict) else None
        if isinstance(new, list) and new:
            items = [keep(_item(old, index), item, path) for index, item in enumerate(new)]
            return [item for item, real in zip(items, new, strict=True) if item is not None or real is None] or old
        moved = gone[_text(new)] >= arrived[_text(new)]
        return new if moved or not any(path[:end] in written for end in range(len(path) + 1)) else old

    body: Json = keep(before, after, ())
    return body


def _owned(fields: Json, path: Path) -> Iterator[Path]:
    """The leaves of a `fieldsV1`. A list is one leaf."""
    keys = [key for key in fields if key.startswith("f:")]
    if not keys:
        yield path
    for key in keys:
        yield from _owned(fields[key], (*path, key[2:]))


def _only_in(one: Any, other: Any) -> Iterator[bytes]:
    """The values that `other` does not have in the same place."""
    if isinstance(one, dict) and one:
        for key in one.keys() - {"managedFields"}:
            yield from _only_in(one[key], dig(other, (key,)))
    elif isinstance(one, list) and one:
        for index, item in enumerate(one):
            yield from _only_in(item, _item(other, index))
    elif not same(one, other):
        yield _text(one)


def _item(items: Any, index: int) -> Any:
    return items[index] if isinstance(items, list) and index < len(items) else None


def _text(value: Any) -> bytes:
    return orjson.dumps(value)
