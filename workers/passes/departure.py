"""Clean-up for an object that was deleted just as our finalizer was added.

The API server checks for finalizers and deletes in two steps, and accepts a new finalizer in between.
"""

import time
from dataclasses import replace

import redis

from oarlock.common.kube.errors import ApiError
from oarlock.workers.passes import gate
from oarlock.workers.passes.attempt import Attempt
from oarlock.workers.passes.tickets import Tickets
from oarlock.workers.subject import Subject

_WINDOW = 60.0  # the longest that a DELETE can be under way; after that, someone has removed the finalizer on purpose


def note_adding_finalizer(subject: Subject) -> None:
    subject.notes.finalizer_added_at = time.time()


def clean_up(subject: Subject, tickets: Tickets) -> None:
    """If that is how the object went, give each delete handler one try. No object is left to hold their progress."""
    notes = subject.notes
    added, notes.finalizer_added_at = notes.finalizer_added_at, 0.0
    if time.time() - added > _WINDOW or notes.stale or subject.deleting or not subject.has_finalizer:
        return
    subject.logger.warning("It was deleted just as our finalizer was added. Its delete handlers get one try.")
    now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    subject.accept({**subject.body, "metadata": {**subject.metadata, "deletionTimestamp": now}})
    for task in subject.assess().due(time.time()):
        subject.runtime.lease.check()
        try:
            if tickets.queue_of(task.handler) or gate.enter(subject, task, tickets):
                subject.logger.error("Handler %r would have to wait, so it is not called.", task.handler.id)
            else:
                Attempt(subject, replace(task, handler=replace(task.handler, retries=1))).run()
                gate.leave(subject)
        except (gate.CallbackFailed, ApiError, redis.RedisError) as error:
            subject.logger.error("Handler %r was cut short: %r", task.handler.id, error.__cause__ or error)
