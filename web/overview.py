"""The document behind the status page and `oarlock status`. docs/status.md describes its fields."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from oarlock.common.queue.inspect import Fleet, Trouble
from oarlock.common.resources import Json
from oarlock.web.health import fleet_problems

FORMAT = 1


class Search(NamedTuple):
    """Selects the waiting or failing objects whose kind, name, state or reason contain all the words."""

    words: str = ""
    state: str = ""
    offset: int = 0
    limit: int = 100

    def among(self, troubles: Sequence[Trouble]) -> list[Trouble]:
        words = self.words.casefold().split()
        found = [trouble for trouble in troubles if self.state in ("", trouble.state)]
        if not words:
            return found
        texts = (f"{t.kind} {t.name} {t.state} {t.reason}".casefold() for t in found)
        return [trouble for trouble, text in zip(found, texts, strict=True) if all(word in text for word in words)]


def overview(operator: str, fleet: Fleet, waits: Sequence[str], troubles: Sequence[Trouble], search: Search) -> Json:
    work, matches, (owned, needed) = fleet.work, search.among(troubles), fleet.shards
    shards = Counter(fleet.roster.shards.values())
    passes = Counter(running.worker for running in work.passes)
    return {
        "format": FORMAT,
        "operator": operator,
        "redis_up": True,
        "problems": [problem.text for problem in fleet_problems(fleet, waits)],
        "paused": fleet.paused_for is not None,
        "watcher": fleet.watcher,
        "queue": {
            "depth": work.depth,
            "oldest_due_seconds": _seconds(work.oldest_due),
            "scheduled": work.scheduled,
            "locked": work.locked,
        },
        "objects": work.objects,
        "shards": {"owned": owned, "unowned": needed - owned},
        "workers": [
            {
                "id": id,
                "role": member.role,
                "plan": member.plan,
                "threads": member.threads,
                "passes": passes[id],
                "shards": shards[id],
                "age_seconds": _seconds(fleet.now - member.since),
            }
            for id, member in fleet.members.items()
        ],
        "watches": [
            {
                "resource": watch.kind,
                "namespace": watch.namespace,
                "state": watch.state,
                "silence_seconds": _seconds(fleet.silence(watch)),
                "error": watch.error,
            }
            for watch in sorted(fleet.watches, key=lambda watch: watch.state == "watching")
        ],
        "passes": [
            {
                "resource": running.kind,
                "name": running.name,
                "handler": running.handler,
                "worker": running.worker,
                "age_seconds": _seconds(running.age),
            }
            for running in work.passes
        ],
        "jobs": [{"queue": name, **queue._asdict()} for name, queue in work.jobs.items()],
        "trouble": {
            "total": len(troubles),
            "matches": len(matches),
            "items": [
                {
                    "resource": trouble.kind,
                    "name": trouble.name,
                    "state": trouble.state,
                    "reason": trouble.reason,
                    "age_seconds": _seconds(fleet.now - trouble.since),
                }
                for trouble in matches[search.offset : search.offset + search.limit]
            ],
        },
    }


def without_redis(operator: str, problem: str) -> Json:
    """The document while Redis is away. It omits the figures, as zeros would look like an idle fleet."""
    return {"format": FORMAT, "operator": operator, "redis_up": False, "problems": [problem]}


def _seconds(span: float) -> float:
    return round(max(span, 0.0), 1)
