"""Which record counts: the object's annotation, or the copy in Redis?"""

from dataclasses import replace
from typing import TypeAlias

from oarlock.common.names import Names
from oarlock.common.resources import Json
from oarlock.workers.progress import codec
from oarlock.workers.progress.codec import Unreadable
from oarlock.workers.progress.inputs import Inputs
from oarlock.workers.progress.record import Record

Reading: TypeAlias = Record | Unreadable | None


def annotation(body: Json, names: Names) -> str | None:
    text: str | None = (body["metadata"].get("annotations") or {}).get(names.progress)
    return text


def read(body: Json, names: Names) -> Reading:
    """The record that an object carries, or why it cannot be read."""
    text = annotation(body, names)
    try:
        return None if text is None else codec.decode(text, body["metadata"]["uid"])
    except Unreadable as problem:
        return problem


def name_of(body: Json) -> str:
    """What an object has in common with its backup, and not with a copy."""
    return f"{body.get('kind')}/{body['metadata'].get('namespace', '')}/{body['metadata'].get('name')}"


def stamped(record: Record, inputs: Inputs) -> Record:
    """With what it says about its object up to date: the version if it has none, the name and the generation."""
    body = inputs.body
    version, generation = record.api_version or body["apiVersion"], body["metadata"].get("generation")
    if generation != record.generation and (
        version != body["apiVersion"] or record.settled.get("") != inputs.snapshot().digest
    ):
        generation = record.generation
    if record.api_version and record.name and generation == record.generation and not record.cut:
        return record
    return replace(record, api_version=version, name=name_of(body), generation=generation, cut=False)


def read_restored(body: Json, names: Names) -> Reading:
    """For an object that `read` finds no record on: the one that it had under another UID, unless it is a copy."""
    text = annotation(body, names)
    try:
        record = None if text is None else codec.decode(text, None)
    except Unreadable as problem:
        return problem
    return record if record and record.name in (None, name_of(body)) else None


def choose(stored: Reading, copy: Record | None, *, released: bool = False) -> Reading:
    """The annotation's, unless that has been erased, damaged or put back to an older one, and there is a copy.

    A newer Oarlock's record is never replaced. `released` means that `oarlock release` removed the record on purpose.
    """
    if isinstance(stored, Record) and (copy is None or stored.serial >= copy.serial):
        return stored.completed_from(copy)
    if isinstance(stored, Unreadable) and stored.future:
        return stored
    return copy if copy and not (released and copy.serial) else stored
