"""Acts on a library when the operator's code imports it, so that code which never does need not pay for it."""

import importlib
import importlib.abc
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

_Action = Callable[[ModuleType], None]


def when_imported(name: str, action: _Action) -> None:
    """Call `action` now if the module is loaded, or else as the last step of its import, in place of an earlier one."""
    if name in sys.modules:
        action(importlib.import_module(name))  # which waits if another thread is still importing it
        return
    _FINDER.actions[name] = action
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)


class _Finder(importlib.abc.MetaPathFinder):
    def __init__(self) -> None:
        self.actions: dict[str, _Action] = {}

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in self.actions:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if spec := finder.find_spec(name, path, target):
                spec.loader = _Loader(spec)
                return spec
        return None


class _Loader(importlib.abc.Loader):
    def __init__(self, spec: ModuleSpec) -> None:
        assert spec.loader
        self._spec, self._real = spec, spec.loader

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._spec.loader = self._real
        self._real.exec_module(module)
        _FINDER.actions[self._spec.name](module)


_FINDER = _Finder()
