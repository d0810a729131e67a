"""The last step of a pass: make due the reconcilers that own or watch its object."""

import time
from collections.abc import Iterable

import orjson
import redis

from oarlock._declaring.handlers import Handler
from oarlock._helpers.context import CURRENT, Call
from oarlock.common.queue.claims import Release
from oarlock.common.queue.keys import object_key
from oarlock.common.queue.store import BATCH
from oarlock.common.resources import Json, Resource
from oarlock.workers.helpers.reading import names_in
from oarlock.workers.passes.attempt import report
from oarlock.workers.program import links
from oarlock.workers.program.calls import object_arguments
from oarlock.workers.progress.notes import Notes
from oarlock.workers.progress.outcome import backoff
from oarlock.workers.progress.record import State
from oarlock.workers.subject import Subject

_GONE = "gone"
_ECHO = 10.0  # seconds in which a new child should have come back through its watch


def pass_on(subject: Subject, release: Release) -> None:
    """What cannot be done now brings another pass, so that no change is lost."""
    if subject.kind.links:
        _Poking(subject, release).perform()
    if not release.gone:
        _await_children(subject, release)


class _Poking:
    def __init__(self, subject: Subject, release: Release) -> None:
        self.subject = subject
        self.release = release
        self.runtime = subject.runtime
        self.version = _GONE if release.gone else subject.claim.version
        self.body: Json = subject.body

    def perform(self) -> None:
        subject, release, notes = self.subject, self.release, self.subject.notes
        secret = subject.kind.resource.secret
        # A reconciler reads from Redis, so it is told only of what Redis holds already.
        if release.gone and not release.forget:
            return  # the watcher's word is yet to come
        if not release.gone and secret and not subject.fetched:
            return  # the pass was cut short, and is repeated
        if not release.gone and subject.version != self.version:
            self.body = subject.body if secret else orjson.loads(subject.claim.body)
            _again(release, 0.0)

        notes.linked = {link.id: notes.linked[link.id] for link in subject.kind.links if link.id in notes.linked}
        failed = [link for link in subject.kind.links if not self._follow(link)]
        notes.link_failures = notes.link_failures + 1 if failed else 0
        if failed:
            _again(release, backoff(notes.link_failures, longest=60))
            release.forget = False
            if release.state in (None, State.READY):
                release.state, release.reason = State.RETRYING, f"its change cannot be passed on: {failed[0].id}"

    def _follow(self, handler: Handler) -> bool:
        subject, reconciler = self.subject, handler.param.reconciler
        version, former = subject.notes.linked.get(handler.id, ("", []))
        if version == self.version:
            return True
        parents = [kind.resource for kind in self.runtime.catalog.kinds.values() if reconciler in kind.handlers]
        try:
            keys = sorted(set(self._targets(handler, parents)))
            everyone = sorted({*keys, *former})
            # What a list has brought waits behind the rest of that list, so that its reconciler runs once for all.
            band = "fresh" if subject.claim.band == "fresh" else "resync"
            for start in range(0, len(everyone), BATCH):
                self.runtime.store.wake(everyone[start : start + BATCH], mark=f"poke:{reconciler.id}", band=band)
        except BaseException as error:
            report(subject, error, f"Its change cannot be passed on to {reconciler.id!r}, and that is tried again")
            return False
        subject.notes.linked[handler.id] = [self.version, keys]
        return True

    def _targets(self, handler: Handler, parents: list[Resource]) -> Iterable[str]:
        if handler.param.mapper is None or not parents:
            return [key for kind in parents for key in links.owner_keys(self.body, kind)]
        store, beside = self.runtime.store, self.body["metadata"].get("namespace")
        try:
            answer = self._ask_mapper(handler, parents)
            names = [(kind.id, name) for kind in parents for name in links.mapped_names(answer, kind, beside)]
        except Exception as error:
            if not self.release.gone:
                raise
            # No edit can cure it now, and a Secret has lost all but its name.
            report(self.subject, error, f"Its mapper failed, so {handler.param.reconciler.id!r} runs for every object")
            return [key for kind in parents for key in names_in(store, kind, None).values()]
        # One that Redis does not know yet is reconciled when it arrives.
        return [key for kind, name in names if (key := store.find(kind, name))]

    def _ask_mapper(self, handler: Handler, parents: list[Resource]) -> list[object]:
        subject, resource = self.subject, self.subject.kind.resource
        arguments = object_arguments(self.runtime, resource, self.body, None, subject.memo, subject.logger)
        del arguments["patch"]
        token = CURRENT.set(Call(handler, arguments, self.runtime.services, resource, self.body))
        try:
            return links.listed(self.runtime.loop.call(handler.fn, arguments), parents)
        finally:
            CURRENT.reset(token)


def _await_children(subject: Subject, release: Release) -> None:
    """A child that goes before its first pass tells nobody. So its parent runs again unless that pass takes place."""
    notes, now = subject.notes, time.time()
    for receipt in notes.receipts.values():
        if "awaited" not in receipt:
            continue
        kind, reconciler, since = receipt["awaited"]
        try:
            linked = Notes.decode(subject.runtime.store.notes(object_key(kind, receipt["uid"]))).linked
        except redis.RedisError:
            linked = {}
        if any(subject.claim.key in keys for _, keys in linked.values()):
            del receipt["awaited"]
        elif now < since + _ECHO:
            _again(release, since + _ECHO - now)
        else:
            del receipt["awaited"]
            notes.poked = list(dict.fromkeys([*notes.poked, reconciler]))
            _again(release, 0.0)


def _again(release: Release, delay: float) -> None:
    release.after = delay if release.after is None else min(release.after, delay)
