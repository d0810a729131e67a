"""The supervisor's side of the queue."""

from collections.abc import Iterable

from oarlock.common.queue.store import Store


class Leases:
    def __init__(self, store: Store) -> None:
        self._store = store

    def renew(self, workers: Iterable[str], seconds: float) -> set[str]:
        """Renew what can be renewed, and take back the work of any worker in the fleet whose lease has run out."""
        renewed = self._store.run("renew", {"workers": list(workers), "lease": round(seconds * 1000)})
        return {worker.decode() for worker in renewed}

    def leave(self, worker: str) -> None:
        """Take back the locks and shards of a worker that will run nothing more."""
        self._store.run("renew", {"workers": [], "leaving": worker})
