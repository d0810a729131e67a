"""A merge patch as a JSON Patch (RFC 6902), whose `test` operations stand in for the object's version."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

import orjson

from oarlock._helpers.conditions import ConditionEdit
from oarlock.common.jsonable import dig, merge, same
from oarlock.common.resources import Json

Path: TypeAlias = tuple[str, ...]

_CONDITIONS = ("status", "conditions")
_VERSION = ("metadata", "resourceVersion")
_ESCAPED_BY_GO = re.compile("[<>&\u2028\u2029]")


def operations(body: Json, patch: Json, unchanged: Iterable[Path]) -> list[Json]:
    """What applies `patch` to an object on which the `unchanged` paths are still as in `body`."""
    # Bodies come without their managedFields, so the metadata cannot be compared as a whole.
    paths = dict.fromkeys(_VERSION if path in ((), ("metadata",)) else _first_absent(body, path) for path in unchanged)
    return [*(_operation("test", path, dig(body, path)) for path in paths), *_changes(body, patch, ())]


def encode(operations: list[Json]) -> bytes:
    """The API server's `test` compares strings as they are spelt, so they are spelt as it spells them."""
    return _ESCAPED_BY_GO.sub(lambda match: f"\\u{ord(match[0]):04x}", orjson.dumps(operations).decode()).encode()


def written(patch: Json, path: Path = ()) -> Iterator[Path]:
    """The paths that a merge patch sets or removes. Conditions are left out: `operations` tests those one by one."""
    for key, value in patch.items():
        if isinstance(value, dict):
            yield from written(value, (*path, key))
        elif (*path, key) != _CONDITIONS:
            yield (*path, key)


def read_by(fns: Iterable[Callable[[Any], object]], body: Json) -> list[Path]:
    """The paths that a handler's `patch.fns` look at in this body."""
    paths: list[Path] = []
    watched = _Watched(orjson.loads(orjson.dumps(body)), (), paths)
    for fn in fns:
        before = len(paths)
        fn(watched)
        if isinstance(fn, ConditionEdit):  # it depends only on the entry that it writes
            del paths[before:]
    return paths


def _changes(old: Json, patch: Json, parent: Path) -> Iterator[Json]:
    for key, value in patch.items():
        path, before = (*parent, key), old.get(key)
        if value is None:
            if key in old:
                yield {"op": "remove", "path": _pointer(path)}
        elif isinstance(value, dict) and isinstance(before, dict):
            yield from _changes(before, value, path)
        elif path == _CONDITIONS and _keeps_types(before, value):
            yield from _condition_changes(old[key], value)
        else:
            if isinstance(value, dict) or path == _CONDITIONS:  # it would replace what others have put there since
                yield _operation("test", path, before)
            yield _operation("add", path, merge({}, value) if isinstance(value, dict) else value)


def _keeps_types(old: Any, new: Any) -> bool:
    if not (isinstance(old, list) and isinstance(new, list) and len(old) <= len(new)):
        return False
    return all(dig(a, "type") is not None and dig(a, "type") == dig(b, "type") for a, b in zip(old, new, strict=False))


def _condition_changes(old: list[Json], new: list[Json]) -> Iterator[Json]:
    """Other controllers may go on changing their own conditions."""
    for index, (before, after) in enumerate(zip(old, new, strict=False)):
        path = (*_CONDITIONS, str(index))
        yield _operation("test", (*path, "type"), before["type"])
        if not same(before, after):
            yield _operation("test", path, before)
            yield _operation("replace", path, after)
    for index in range(len(old), len(new)):
        # No operation tests a length, but a placeholder that is appended lands at this index only if none was added.
        path = (*_CONDITIONS, str(index))
        yield _operation("add", (*_CONDITIONS, "-"), "end")
        yield _operation("test", path, "end")
        yield _operation("replace", path, new[index])


def _first_absent(body: Json, path: Path) -> Path:
    """A test for null passes where a key is absent, but only if its parent is there."""
    return next((path[:end] for end in range(1, len(path)) if not isinstance(dig(body, path[:end]), dict)), path)


def _operation(op: str, path: Path, value: Any) -> Json:
    return {"op": op, "path": _pointer(path), "value": value}


def _pointer(path: Path) -> str:
    return "".join(f"/{key.replace('~', '~0').replace('/', '~1')}" for key in path)


def _reading(name: str, *, whole: bool = False) -> Any:
    """The method of `dict` with this name, for `_Watched`."""

    def method(self: "_Watched", *arguments: Any) -> Any:
        if whole:
            self.reads.append(self.path)
        elif isinstance(key := arguments[0], str) and not isinstance(dict.get(self, key), _Watched):
            self.reads.append((*self.path, key))
        return getattr(dict, name)(self, *arguments)

    return method


class _Watched(dict[str, Any]):
    """Notes the path of each value that is read from it, and its own if it is read as a whole."""

    def __init__(self, part: Json, path: Path, reads: list[Path]) -> None:
        super().__init__({k: _Watched(v, (*path, k), reads) if isinstance(v, dict) else v for k, v in part.items()})
        self.path, self.reads = path, reads

    __getitem__, __contains__, get, setdefault, pop = map(
        _reading, ("__getitem__", "__contains__", "get", "setdefault", "pop")
    )
    __iter__, __eq__, keys, values, items, copy = (
        _reading(name, whole=True) for name in ("__iter__", "__eq__", "keys", "values", "items", "copy")
    )
