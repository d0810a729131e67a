"""Fixes the kubeconfig's context for a running operator, which `kubectl config use-context` must not move."""

import functools
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from oarlock.common.errors import UsageError
from oarlock.common.kube.kubeconfig import Context

_fixed: list[Context] = []  # forks inherit it


@contextmanager
def fixed_context() -> Iterator[None]:
    """Keep this process, and all that it forks meanwhile, in the context that is current now."""
    with ExitStack() as ending:
        with suppress(UsageError):  # whoever needs a kubeconfig reports what is wrong with it
            context = find()
            _fixed.append(context)
            ending.callback(_fixed.remove, context)
        yield


def find(names: str | None = None) -> Context:
    """The fixed context of these files, or else their current one. By default they are kubectl's."""
    names = names or os.environ.get("KUBECONFIG") or "~/.kube/config"
    if context := _fixed_for(names):
        return context
    if paths := [path for path in _paths(names) if path.exists()]:
        return Context(paths)
    raise UsageError(
        f"There is no kubeconfig at {names}. Point KUBECONFIG at your cluster's, run in a Pod with a "
        "service account token, or use `oarlock dev` for a throwaway cluster."
    )


@functools.cache
def bind_clients() -> None:
    """Have the `kubernetes` package load the fixed context, unless its caller names a context or other files."""
    from kubernetes.config import kube_config  # slow to import, and only a process with handlers needs it

    package: Any = kube_config
    new_loader = package._get_kube_config_loader  # every way to load a kubeconfig passes through it

    @functools.wraps(new_loader)
    def fixed_loader(filename: Any = None, *args: Any, **kwargs: Any) -> Any:
        context = _fixed_for(filename) if isinstance(filename, str) else None
        if context and kwargs.get("active_context") is None:
            if context.refresh():
                kwargs["active_context"] = context.name
            else:
                filename, kwargs["config_dict"] = None, context.document()
        return new_loader(filename, *args, **kwargs)

    package._get_kube_config_loader = fixed_loader


def _fixed_for(names: str) -> Context | None:
    paths = set(_paths(names))
    return next((context for context in _fixed[::-1] if paths.issuperset(context.paths)), None)


def _paths(names: str) -> list[Path]:
    return [Path(os.path.expanduser(name)).absolute() for name in names.split(os.pathsep) if name]
