"""Steady random creates, edits and deletes, as users would make them."""

import itertools
import random
import threading
from collections import Counter

import urllib3

from support import KubeError


class Workload:
    """A context manager, which makes about `rate` changes a second to about `objects` objects."""

    def __init__(self, widgets, seed, *, rate, objects):
        self.made = Counter()
        self._widgets, self._rate, self._objects = widgets, rate, objects
        self._random = random.Random(seed)
        self._edits = itertools.count()
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name="workload")
        self._failure = None

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()
        if self._failure:
            raise self._failure

    def _run(self):
        try:
            while not self._stop.wait(self._random.expovariate(self._rate)):
                self._change()
        except BaseException as error:
            self._failure = error

    def _change(self):
        # Names are used again. Sizes often go back to an earlier value, and `edit` never does.
        choose = self._random
        number, dice = choose.randrange(self._objects), choose.random()
        name, spec = f"w{number}", {"edit": next(self._edits), "size": choose.randrange(3)}
        if dice > 0.93:
            spec["export"] = spec["edit"]
        try:
            if self._widgets.find(name) is None:
                labels = {"ticks": "yes"} if number % 5 == 0 else None
                self._widgets.create(name, spec={**spec, "zone": number % 8}, labels=labels)
                self.made["creates"] += 1
            elif dice < 0.12:
                self._widgets.delete_as_seen(name)
                self.made["deletes"] += 1
            else:
                self._widgets.patch(name, spec=spec)
                self.made["edits"] += 1
        except (KubeError, urllib3.exceptions.HTTPError):
            pass  # the API server is down, or the object has just gone
