"""Loads libraries early: before the forks to share them, and before the threads since an import can race.

The `kubernetes` package takes 18 MB, so it is loaded only for code that names it. Two threads that first import it by
different submodules can both fail, so an import inside a function counts too.
"""

import codecs
import importlib
import re
import ssl
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

_IMPORTS_CLIENT = re.compile(rb"^[ \t]*(from|import)\b.*\bkubernetes\b", re.MULTILINE)


def share(files: Sequence[str], modules: Sequence[str]) -> None:
    """In a supervisor, which may read the operator's code but not run it."""
    codecs.lookup("idna")
    ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # OpenSSL builds its tables for the first
    if modules or _imports_client(map(Path, files)) or _imports_client(_beside(files)):
        load_client()


@contextmanager
def completing() -> Iterator[None]:
    """Around the import of the operator's code, for what it and the libraries that it brings would import later."""
    before = set(sys.modules)
    yield
    if "kubernetes" not in sys.modules:
        new = (module for name, module in sys.modules.copy().items() if name not in before)
        origins = (getattr(module, "__dict__", {}).get("__file__") for module in new)
        if _imports_client(Path(origin) for origin in origins if isinstance(origin, str) and origin.endswith(".py")):
            load_client()


def load_client() -> None:
    importlib.import_module("kubernetes.client")


def _beside(files: Sequence[str]) -> Iterator[Path]:
    """The modules and packages that these files can import as their siblings."""
    for directory in {Path(file).parent for file in files}:
        with suppress(OSError):
            yield from directory.glob("*.py")
            for marker in directory.glob("*/__init__.py"):
                yield from marker.parent.rglob("*.py")


def _imports_client(sources: Iterable[Path]) -> bool:
    for source in sources:
        with suppress(OSError):
            if source.is_file() and b"kubernetes" in (text := source.read_bytes()) and _IMPORTS_CLIENT.search(text):
                return True
    return False
