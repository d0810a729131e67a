"""`owns=` and `watches=`: which objects must be reconciled when another one changes."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from oarlock._declaring.handlers import Handler, Ref, Trigger
from oarlock.common.errors import UsageError
from oarlock.common.queue.keys import object_key, object_name
from oarlock.common.resources import Json, Resource
from oarlock.common.selectors import Selector


@dataclass(frozen=True, eq=False)
class Link:
    """The `param` of a handler of the runtime's own, which has its kind watched. `poking.py` follows it."""

    reconciler: Handler
    mapper: Callable[..., Any] | None  # None for `owns=`


def link_handlers(handlers: Iterable[Handler]) -> list[Handler]:
    made: dict[str, Handler] = {}
    for handler in handlers:
        for selector, mapper in [*((selector, None) for selector in handler.owns), *handler.watches.items()]:
            id = f"{handler.id} for {handler.selector} {'watches' if mapper else 'owns'} {selector}"
            while id in made:  # stacked decorators
                id += "+"
            link = Link(handler, mapper)
            made[id] = Handler(fn=mapper or handler.fn, id=id, trigger=Trigger.EVENT, selector=selector, param=link)
    return list(made.values())


def owner_keys(child: Json, parents: Resource) -> Iterator[str]:
    for owner in child["metadata"].get("ownerReferences") or ():
        if (owner["apiVersion"].rpartition("/")[0], owner["kind"]) == (parents.group, parents.kind):
            yield object_key(parents.id, owner["uid"])


def mapped_names(answer: Any, parents: Resource, beside: str | None) -> Iterator[str]:
    """The `object_name` of each object of this kind that a mapper has named."""
    for item in _items(answer):
        if isinstance(item, str):
            name, namespace = item, None
        elif isinstance(item, Ref):
            if not Selector.of(item.resource).matches(parents):
                continue
            name, namespace = item.name, item.namespace
        elif isinstance(item, Mapping) and "name" in (metadata := item.get("metadata") or {}):
            name, namespace = metadata["name"], metadata.get("namespace")
        else:
            raise UsageError(f"A mapper gives names, Refs or objects, but this one gave a {type(item).__name__}.")
        if parents.namespaced and not (namespace or beside):
            raise UsageError(f"A mapper named {name!r} without a namespace. Give oarlock.Ref(…, namespace=…).")
        yield object_name(namespace or beside if parents.namespaced else None, name)


def listed(answer: Any, parents: Iterable[Resource]) -> list[Any]:
    """A mapper's answer as a list, which holds no `Ref` to a kind that its reconciler is not for."""
    items, kinds = _items(answer), list(parents)
    for item in items:
        if isinstance(item, Ref) and not any(map(Selector.of(item.resource).matches, kinds)):
            raise UsageError(f"A mapper must name objects of its reconciler's kind, not of {item.resource!r}.")
    return items


def _items(answer: Any) -> list[Any]:
    if answer is None:
        return []
    return list(answer) if isinstance(answer, Iterable) and not isinstance(answer, str | Mapping) else [answer]
