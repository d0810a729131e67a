"""A watcher in a thread of the test's own process."""

import threading

from oarlock.common.kube.api import Api
from oarlock.common.metrics import Metrics
from oarlock.common.options import Options
from oarlock.watcher.service import Watcher


class Running:
    def __init__(self, store, credentials):
        self.metrics, self._stop = Metrics(), threading.Event()
        self._api = Api(credentials)
        watcher = Watcher(Options(store.operator, "", lease=2), self._api, store, self.metrics)
        self._thread = threading.Thread(target=watcher.run, args=(self._stop,))
        self._thread.start()

    def stop(self):
        self._stop.set()
        self._thread.join()
        self._api.close()

    @property
    def leads(self):
        return self.metrics.registry.get_sample_value("oarlock_watcher_leader") == 1

    def lists(self, reason=None):
        samples = self.metrics.relists.collect()[0].samples
        return sum(s.value for s in samples if s.name.endswith("_total") and reason in (None, s.labels["reason"]))
