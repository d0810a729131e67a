"""Answers `import kopf`, and the imports of its submodules, before any installed kopf can."""

import importlib
import importlib.abc
import importlib.metadata
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from oarlock.common.errors import UsageError
from oarlock.kopf._surface.logging import follow_kopf_loggers

VERSION = "1.45.2"
"""The release of kopf whose interface this is."""

_INTERFACE = "oarlock.kopf._interface"

# The private modules in which kopf defines its public names. Editors write such imports by themselves.
_PRIVATE = {
    "_cogs.aiokits": "aioenums",
    "_cogs.configs": "configuration diffbase progress",
    "_cogs.helpers": "typedefs",
    "_cogs.structs": "bodies credentials dicts diffs ephemera ids patches references reviews",
    "_core.actions": "execution loggers",
    "_core.engines": "admission indexing posting",
    "_core.intents": "callbacks causes filters piggybacking registries stoppers",
    "_core.reactor": "running subhandling",
    "_kits": "hierarchies webhooks",
}

# Each of kopf's modules, and ours that has its names. None is a package with no names of its own.
_SOURCES: dict[str, str | None] = {
    "kopf": _INTERFACE,
    "kopf.cli": "oarlock.kopf._running.cli",
    "kopf.on": "oarlock.kopf._surface.on",
    "kopf.testing": "oarlock.kopf._running.testing",
    "kopf._cogs": None,
    "kopf._core": None,
    **{f"kopf.{package}": None for package in _PRIVATE},
    **{f"kopf.{package}.{name}": _INTERFACE for package, names in _PRIVATE.items() for name in names.split()},
    "kopf._core.actions.lifecycles": "oarlock.kopf._surface.lifecycles",
    "kopf._kits.runner": "oarlock.kopf._running.testing",
}


def install() -> None:
    """From now on `import kopf` gives Oarlock's implementation, whether or not kopf is installed."""
    if "kopf" in sys.modules and not imported():
        raise UsageError("kopf itself has been imported already. Call oarlock.kopf.install() before `import kopf`.")
    if _IMPORTER not in sys.meta_path:
        sys.meta_path.insert(0, _IMPORTER)


def imported() -> bool:
    """Whether any code has imported that implementation."""
    return getattr(sys.modules.get("kopf"), "__loader__", None) is _IMPORTER


class _Importer(importlib.metadata.DistributionFinder, importlib.abc.Loader):
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name in _SOURCES:
            return ModuleSpec(name, self, origin="oarlock", is_package=True)
        if name.startswith("kopf."):
            raise ModuleNotFoundError(f"Oarlock has no {name}. Use the names that `kopf` itself exports.", name=name)
        return None

    def exec_module(self, module: ModuleType) -> None:
        def submodule(attribute: str) -> ModuleType:
            if (name := f"{module.__name__}.{attribute}") not in _SOURCES:
                raise AttributeError(f"module {module.__name__!r}, as Oarlock has it, has no attribute {attribute!r}")
            return importlib.import_module(name)

        vars(module)["__getattr__"] = submodule
        if source := _SOURCES[module.__name__]:
            ours = importlib.import_module(source)
            vars(module).update({name: getattr(ours, name) for name in ours.__all__}, __all__=ours.__all__)
        if module.__name__ == "kopf":
            vars(module).update(__version__=VERSION, __version_tuple__=tuple(map(int, VERSION.split("."))))
            follow_kopf_loggers()

    def find_distributions(self, context: Any = None) -> Iterator[importlib.metadata.Distribution]:
        """For operators that log `importlib.metadata.version("kopf")`."""
        if getattr(context, "name", None) == "kopf":
            yield _Distribution()


class _Distribution(importlib.metadata.Distribution):
    def read_text(self, filename: str) -> str | None:
        return f"Metadata-Version: 2.1\nName: kopf\nVersion: {VERSION}\n" if filename == "METADATA" else None

    def locate_file(self, path: Any) -> Any:
        return Path(__file__).parent / path


_IMPORTER = _Importer()
