"""What `oarlock release --to-kopf` writes to an object."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from oarlock._handlers import Handler
from oarlock.cli._objects import Cluster, Found, Queue
from oarlock.cli._roles import Code
from oarlock.common.errors import UsageError
from oarlock.common.metrics import Metrics
from oarlock.common.names import Names
from oarlock.common.options import Options
from oarlock.common.resources import Json
from oarlock.kopf.handback import to_kopf
from oarlock.workers.program import Program
from oarlock.workers.progress.codec import Unreadable


@dataclass(frozen=True)
class Handback:
    cluster: Cluster
    queue: Queue
    operator: str
    settings: Any = None
    handlers: Sequence[Handler] = ()

    def __call__(self, found: Found) -> Found | None:
        """The object afterwards. None if it has gone, or nothing was left to do."""
        whole = self.cluster.again(found)  # a scan gives only the metadata
        if whole and "status" in whole.resource.subresources and (status := self._patch(whole).get("status")):
            # First, while our record is still there to do it all again from.
            self.cluster.api.patch(
                whole.resource, whole.namespace, whole.name, {"status": status}, subresource="status"
            )
            whole = self.cluster.again(whole)
        return whole and self.cluster.edit(whole, self._patch)

    def _patch(self, found: Found) -> Json:
        resource, resolve = found.resource, self.cluster.discovery.resolve
        try:
            record = found.record(self.operator)
        except Unreadable as problem:
            raise UsageError(f"Its record cannot be read, as {problem}. Release it without --to-kopf.") from None
        if record and (copy := self.queue.notes(found).record):
            record = replace(record, values={**copy.values, **record.values})  # large ones are only in Redis
        handlers = [h for h in self.handlers if h.selector and resource.id in {r.id for r in resolve(h.selector)}]
        names = Names.of(self.operator, resource)
        return to_kopf(found.body, record, resource=resource, names=names, settings=self.settings, handlers=handlers)


@contextmanager
def handing_back(
    cluster: Cluster, queue: Queue, operator: str, files: tuple[str, ...], modules: tuple[str, ...]
) -> Iterator[Handback]:
    """With the operator's code, its startup handlers are run, since they say where kopf keeps its state."""
    if not files and not modules:
        yield Handback(cluster, queue, operator)
        return
    registry, dialect, credentials = Code(files, modules, None).load()
    program = Program(
        registry=registry, options=Options(operator, ""), dialect=dialect, credentials=credentials, metrics=Metrics()
    )
    try:
        program.start(threading.Event())
        yield Handback(cluster, queue, operator, program.handlers_settings, registry.handlers)
    finally:
        if program.started:
            program.clean_up()
        program.close()
