"""Gives an earlier state of an object the shape of another version, when only the present can be converted."""

from collections import defaultdict
from typing import Any, TypeAlias

import orjson

from oarlock.common.jsonable import dig, same
from oarlock.common.resources import Json

_Path: TypeAlias = tuple[str, ...]
_Leaves: TypeAlias = dict[_Path, Any]  # lists and empty mappings are leaves

_ABSENT = object()


def by_example(earlier: Any, before: Any, after: Any) -> Any:
    """`earlier` in the new shape, given one state in the old shape (`before`) and in the new (`after`).

    It is `after` with the edits since `earlier` undone. If it is unclear where an edited value has gone, every place
    that it may have gone to differs from `after`.
    """
    if same(earlier, before):
        return after
    if same(before, after):
        return earlier
    values = earlier, before, after
    if all(isinstance(value, dict) for value in values):
        return _Example(before, after).undo(_leaves(earlier))
    if all(isinstance(value, list) for value in values) and len(before) == len(after):
        places = {_text(item): index for index, item in enumerate(before)}
        indices = (places.get(_text(item), min(index, len(before) - 1)) for index, item in enumerate(earlier))
        return [by_example(item, before[index], after[index]) for item, index in zip(earlier, indices, strict=True)]
    return earlier


def by_guess(earlier: Any, present: Any) -> Any:
    """`earlier` with the values that have only moved at their `present` paths. Labels and annotations stay."""
    if isinstance(earlier, list) and isinstance(present, list) and len(earlier) == len(present):
        return list(map(by_guess, earlier, present))
    if not (isinstance(earlier, dict) and isinstance(present, dict)):
        return earlier
    then, now = _leaves(earlier), _leaves(present)
    gone = _by_value({path: value for path, value in then.items() if path not in now and path[0] != "metadata"})
    arrived = _by_value({path: value for path, value in now.items() if path not in then and path[0] != "metadata"})
    result = {
        path: by_guess(value, now.get(path)) if isinstance(value, list) else value for path, value in then.items()
    }
    for text, sources in gone.items():
        if len(sources) == len(arrived[text]):
            for source, target in zip(sources, arrived[text], strict=True):
                result[target] = result.pop(source)
    return _tree(result)


class _Example:
    """What a conversion has done to one state."""

    def __init__(self, before: Json, after: Json) -> None:
        self._after = after
        self._old, self._new = old, new = _leaves(before), _leaves(after)
        self._gone = {path: value for path, value in old.items() if not same(value, new.get(path, _ABSENT))}
        arrived = {path: value for path, value in new.items() if not same(value, old.get(path, _ABSENT))}
        self._arrived, moved = _by_value(arrived), _by_value(self._gone)
        self._computed = [path for path, value in arrived.items() if _text(value) not in moved]  # not merely moved

    def undo(self, earlier: _Leaves) -> Json:
        kept, undone = dict(self._new), {}
        for path in {**self._old, **earlier}:
            value, before = earlier.get(path, _ABSENT), self._old.get(path, _ABSENT)
            if same(value, before):
                continue
            targets = [self._beside_siblings(path)] if before is _ABSENT else self._targets(path)
            for target in targets or self._computed:
                kept.pop(target, None)
            if value is not _ABSENT:
                for target in targets or [path]:
                    undone[target] = by_example(value, self._old.get(path), self._new.get(target)) if targets else value
        return _tree(kept | undone)

    def _targets(self, path: _Path) -> list[_Path]:
        """Where a value may be in the new shape."""
        if path not in self._gone:
            return [path]
        value, in_place = self._gone[path], [path] if path in self._computed else []
        found = self._arrived.get(_text(value), [])
        if not (found or in_place) and isinstance(value, list):  # it has moved, and its items were converted
            lists = (each for each in self._computed if isinstance(self._new[each], list))
            found = [each for each in lists if len(self._new[each]) == len(value)]
        best = max((_common_end(path, each) for each in found), default=0)
        return in_place + [each for each in found if _common_end(path, each) == best]

    def _beside_siblings(self, path: _Path) -> _Path:
        """Where a value that an edit has removed would be: it moves with its parent."""
        for depth in range(len(path) - 1, 0, -1):
            if dig(self._after, path[:depth]) is not None:
                break
            for sibling in (each for each in self._gone if each[:depth] == path[:depth] and each[depth:]):
                for target in self._targets(sibling):
                    if _common_end(sibling, target) >= len(sibling) - depth:
                        return target[: depth - len(sibling)] + path[depth:]
        return path


def _leaves(tree: Json, parent: _Path = ()) -> _Leaves:
    leaves: _Leaves = {}
    for key, value in tree.items():
        leaves |= _leaves(value, (*parent, key)) if isinstance(value, dict) and value else {(*parent, key): value}
    return leaves


def _tree(leaves: _Leaves) -> Json:
    """Where one path runs through another, the later wins."""
    tree: Json = {}
    for (*parents, last), value in leaves.items():
        node = tree
        for key in parents:
            if not isinstance(node.get(key), dict):
                node[key] = {}
            node = node[key]
        if not isinstance(value, dict):
            node[last] = value
        elif not isinstance(node.get(last), dict):
            node[last] = {}
    return tree


def _by_value(leaves: _Leaves) -> defaultdict[bytes, list[_Path]]:
    paths = defaultdict(list)
    for path, value in leaves.items():
        paths[_text(value)].append(path)
    return paths


def _text(value: Any) -> bytes:
    return orjson.dumps(value, option=orjson.OPT_SORT_KEYS)


def _common_end(one: _Path, other: _Path) -> int:
    pairs = list(zip(reversed(one), reversed(other), strict=False))
    return next((count for count, (a, b) in enumerate(pairs) if a != b), len(pairs))
