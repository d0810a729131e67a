"""Fits a record to an object whose kind has another version now, or that has another UID."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from oarlock.common.jsonable import dig
from oarlock.common.kube import versions
from oarlock.common.kube.api import Api
from oarlock.common.kube.errors import ApiError
from oarlock.common.resources import Json, Resource
from oarlock.workers.program.kinds import Kind
from oarlock.workers.progress import unseen
from oarlock.workers.progress.inputs import Field, Inputs
from oarlock.workers.progress.record import Record
from oarlock.workers.progress.translation import Translation


@dataclass(frozen=True)
class Adapter:
    api: Api
    kind: Kind
    inputs_of: Callable[[Json], Inputs]

    @property
    def fields(self) -> dict[str, Field]:
        return {id: stack[0].field for id, stack in self.kind.recorded.items()}

    def version_of(self, record: Record, inputs: Inputs) -> str:
        """The version of a record that names none: the body's, unless the record differs and was written in another."""
        kind, version = self.kind, str(inputs.body["apiVersion"])
        if not kind.resource.group or kind.observed:
            return version
        fields = (tuple(name.split(".")) if name else None for name in record.settled)
        if [inputs.snapshot(field).digest for field in fields] != list(record.settled.values()):
            with suppress(ApiError):  # at worst, the conversion counts as an edit
                live = self.api.get_again(kind.resource, inputs.body["metadata"])
                return (live and versions.written_in(live, kind.names.progress)) or version
        return version

    def translation(self, source: str, record: Record, live: Inputs, claimed: Json, *, patient: bool) -> Translation:
        """From the best example of the conversion that can be had. If `patient`, a passing `ApiError` is raised."""
        resource, metadata = self.kind.resource, live.body["metadata"]
        both, managed_fields = None, None
        try:
            both = versions.in_both(self.api, resource, live.body, source)
            managed_fields = dig(both[0] if both else self.api.get_again(resource, metadata), "metadata.managedFields")
        except ApiError:
            if patient:
                raise

        # An equal generation says that all but metadata and status is as it was.
        generation = (both[1]["metadata"] if both else metadata).get("generation")
        settled_at = record.generation if record.api_version == source else None
        edited = settled_at not in (None, generation) and "status" in resource.subresources

        def by_example(old: Json, after: Inputs, *, with_status: bool = True) -> Translation:
            before, written = self.inputs_of(old), unseen.written_outside(source, resource.api_version, managed_fields)
            if edited and before.snapshot().digest == record.settled.get(""):  # in what the old version does not show
                written = unseen.ANYWHERE
            converted = self.inputs_of(unseen.converted(old, after.body, written))
            return Translation(source, before, after, with_status, converted=converted)

        if both:
            return by_example(both[0], self.inputs_of(both[1]))
        if claimed["apiVersion"] == source and claimed["metadata"]["resourceVersion"] == metadata["resourceVersion"]:
            return by_example(claimed, live)
        earlier = None
        if generation and claimed["apiVersion"] == source and claimed["metadata"].get("generation") == generation:
            earlier = self.inputs_of(claimed).value()
        elif generation and settled_at == generation:
            earlier = record.values.get(record.settled.get("", ""))
        if isinstance(earlier, dict):
            old = {**earlier, "metadata": metadata, "status": live.body.get("status")}
            return by_example(old, live, with_status=False)
        return Translation(source, None, live, edited=edited)

    def adopted(self, record: Record, inputs: Inputs) -> Record:
        """A record from a backup, as the first of the object that it has been restored as."""
        body = inputs.body
        if self.kind.resource.secret:  # its digests are salted with the UID
            before = self.inputs_of({**body, "metadata": {**body["metadata"], "uid": record.uid}})
            record = replace(record, api_version=body["apiVersion"])
            record = Translation(body["apiVersion"], before, inputs).record(record, self.fields)
        entries = {
            id: replace(entry, children=tuple(map(self._child_now, entry.children)))
            for id, entry in record.entries.items()
        }
        return replace(record, uid=body["metadata"]["uid"], serial=0, generation=None, entries=entries)

    def _child_now(self, child: tuple[str, ...]) -> tuple[str, ...]:
        """With the UID of the object that has its name now. Pruning still checks who owns that."""
        api_version, plural, namespace, name, _ = child
        group, _, version = api_version.rpartition("/")
        with suppress(ApiError):
            if body := self.api.get(Resource(group, version, plural), namespace, name):
                return (*child[:-1], body["metadata"]["uid"])
        return child
