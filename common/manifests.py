"""Reading Kubernetes manifests from YAML and JSON files."""

import codecs
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import orjson
import yaml

from oarlock.common.errors import UsageError

SUFFIXES = (".yaml", ".yml", ".json")


class _Loader(yaml.SafeLoader):
    """Builds only what JSON can hold: dates and a lone `=` stay text, and keys become text, as with kubectl."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        return {key if isinstance(key, str) else str(key).lower(): value for key, value in mapping.items()}


for _tag in ("timestamp", "value", "binary"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: node.value)


def read_manifests(path: str | os.PathLike[str]) -> list[dict[str, Any]]:
    """Return the objects in a file, or in a folder's YAML and JSON files by name. Lists are unpacked."""
    path = Path(path)
    try:
        files = [path]
        if path.is_dir():
            visible = (file for file in path.iterdir() if file.is_file() and not file.name.startswith("."))
            files = sorted(file for file in visible if file.suffix.lower() in SUFFIXES)
            if not files:
                raise UsageError(f"{path} holds no manifests. Their names must end in {', '.join(SUFFIXES)}.")
        readers = {".json": _read_json}
        return [manifest for file in files for manifest in readers.get(file.suffix.lower(), _read_yaml)(file)]
    except OSError as error:
        raise UsageError(f"Cannot read {error.filename}: {error.strerror}. Name a manifest file or folder.") from None


def _read_json(file: Path) -> Iterator[dict[str, Any]]:
    data = file.read_bytes()
    try:
        if text := data.decode(json.detect_encoding(data)).rstrip():  # orjson takes no byte-order mark and no UTF-16
            yield from _unpack(orjson.loads(text), f"{file}:1")
    except orjson.JSONDecodeError as error:
        raise UsageError(f"{file}:{error.lineno}: this is not valid JSON: {error.msg}.") from None
    except UnicodeDecodeError as error:
        raise _not_text(file, data, error.start) from None


def _read_yaml(file: Path) -> Iterator[dict[str, Any]]:
    # Files joined with `cat` carry their byte-order marks in the middle, where the parser allows none.
    data = file.read_bytes().replace(b"\n" + codecs.BOM_UTF8, b"\n")
    try:
        loader = _Loader(data)
        while loader.check_node() and (node := loader.get_node()) is not None:
            if (document := loader.construct_document(node)) is not None:
                yield from _unpack(document, f"{file}:{node.start_mark.line + 1}")
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UsageError(f"{file}:{line}: this is not valid YAML: {error.problem}.") from None
    except yaml.reader.ReaderError as error:
        if error.encoding != "unicode":
            raise _not_text(file, data, error.position) from None
        line = data.decode(json.detect_encoding(data), "replace").count("\n", 0, error.position) + 1
        raise UsageError(f"{file}:{line}: YAML allows no control characters. Remove it.") from None


def _not_text(file: Path, data: bytes, position: int) -> UsageError:
    line = data.count(b"\n", 0, position) + 1
    return UsageError(f"{file}:{line}: this is not UTF-8 text. Save the file as UTF-8.")


def _unpack(document: object, where: str) -> Iterator[dict[str, Any]]:
    if not isinstance(document, dict):
        raise UsageError(f"{where}: a manifest must be a mapping with apiVersion, kind and metadata.")
    metadata = document.get("metadata")
    named = isinstance(metadata, dict) and metadata.get("name")  # then it is an object, such as an AllowList
    if str(document.get("kind")).endswith("List") and not named and isinstance(document.get("items", 0), list | None):
        for number, item in enumerate(document["items"] or (), 1):
            yield from _unpack(item, f"{where}, item {number}")
        return
    for key in ("apiVersion", "kind"):
        if not (document.get(key) and isinstance(document[key], str)):
            raise UsageError(f"{where}: the manifest has no {key}. Add it.")
    if not isinstance(metadata, dict):
        raise UsageError(f"{where}: the manifest has no metadata. Add it, with a name.")
    yield document
