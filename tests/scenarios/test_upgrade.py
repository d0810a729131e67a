"""A rolling update of a live fleet, from each release to the working tree, with work outstanding at every step."""

import json
import random
import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import oarlock
from support import eventually, overlaps
from support.released import RELEASES, Release

OPERATOR = """
    import os, sys, time
    import oarlock
    from calllog import is_open, logged, record, wait_for

    @oarlock.on.startup()
    def start(**_):
        modules = [module for name, module in list(sys.modules.items()) if name.split(".")[0] == "oarlock"]
        record("code", files=[module.__file__ for module in modules])

    def fail_until_healed(spec):
        if not is_open("healed") or "delay" in spec:
            raise oarlock.TemporaryError("Not yet.", delay=spec.get("delay", 0.5))

    @oarlock.on.create(*$widgets)
    @logged
    def first(**_):
        pass

    @oarlock.on.create(*$widgets)
    @logged("started")
    def second(name, spec, **_):
        if name.startswith("held"):
            wait_for(name)
        elif name == "failed":
            raise oarlock.PermanentError("Never.")
        elif name in ("retrying", "postponed"):
            @oarlock.subhandler(id="part")
            @logged
            def part(**_):
                pass

            @oarlock.subhandler(id="rest")
            @logged("started")
            def rest(**_):
                fail_until_healed(spec)

    @oarlock.on.create(*$widgets)
    @logged
    def third(**_):
        pass

    @oarlock.on.create(*$widgets, labels={"job": "yes"}, queue="slow")
    @logged
    def pack(name, **_):
        wait_for(name)

    @oarlock.on.update(*$widgets)
    @logged("old", "new", "teams")
    def change(spec, **_):
        time.sleep(0.02)  # so that a second pass would overlap
        return spec["edit"]

    @oarlock.timer(*$widgets, labels={"timer": "often"}, interval=1)
    @logged
    def often(**_):
        time.sleep(0.02)

    @oarlock.timer(*$widgets, labels={"timer": "hourly"}, interval=3600)
    @logged
    def hourly(**_):
        pass

    @oarlock.on.delete(*$widgets)
    @logged
    def detach(**_):
        pass

    @oarlock.on.delete(*$widgets)
    @logged("started")
    def erase(spec, **_):
        fail_until_healed(spec)

    @oarlock.index(*$gadgets)
    def teams(name, **_):
        return {"all": name}

    @oarlock.daemon(*$gadgets)
    @logged
    def keep(stopped, **_):
        stopped.wait()
        return os.getpid()
"""

BUSY = [f"busy-{number}" for number in range(4)]  # edited at every step
HELD = [f"held-{number}" for number in range(4)]  # half done, with a running handler: one for each old thread
BACKLOG = [f"backlog-{number}" for number in range(20)]
GADGETS = [f"gadget-{number}" for number in range(8)]
PATIENT = {"lease": 60, "grace": 120}  # neither is meant to run out, however slow the machine is


@pytest.mark.parametrize("commit", RELEASES, ids=lambda commit: commit[:7])
def test_a_rolling_update_loses_nothing_and_repeats_nothing(commit, crd, fleet, http_relay, tmp_path):
    rollout = Rollout(Release(commit, tmp_path / "release"), fleet, crd(), crd("gadgets"), http_relay)

    rollout.start_the_release()
    rollout.leave_work_outstanding()
    rollout.check_that_both_read_the_same()

    rollout.add_a_new_worker()
    rollout.replace_the_watcher()
    rollout.share_objects_between_old_and_new()
    rollout.let_an_old_worker_finish()
    rollout.cut_the_last_old_worker_short()
    rollout.replace_the_jobs()
    rollout.finish_the_work()

    rollout.check_which_code_ran()
    rollout.check_that_nothing_ran_again()
    rollout.check_that_tries_were_counted_on()
    rollout.check_that_each_edit_was_handled_once()
    rollout.check_that_nothing_overlapped()


def test_a_release_that_the_history_lacks_is_explained(tmp_path):
    with pytest.raises(pytest.fail.Exception, match=r"1234567 is not in .* `git fetch --unshallow`"):
        Release("1234567890" * 4, tmp_path)


class Rollout:
    def __init__(self, release, fleet, widgets, gadgets, relay):
        self.release, self.fleet, self.widgets, self.gadgets, self.relay = release, fleet, widgets, gadgets, relay
        self.old = {"env": release.env(fleet)}
        self.edits = 0
        fleet.write(OPERATOR, widgets=widgets, gadgets=gadgets)

    # Before the update

    def start_the_release(self):
        fleet = self.fleet
        self.watcher = fleet.watcher(**self.old, **PATIENT)
        self.jobs = fleet.jobs(queue="slow", namespace=None, **self.old, **PATIENT)
        self.workers = [
            fleet.worker(threads=2, kubeconfig=self.relay.kubeconfig, **self.old, **PATIENT) for _ in range(2)
        ]
        self.old_processes = list(fleet.processes)
        for name in GADGETS:
            self.gadgets.create(name)
        fleet.wait_for_calls("code", 2)
        eventually(lambda: self.daemons().keys() == set(GADGETS))

    def leave_work_outstanding(self):
        fleet, widgets = self.fleet, self.widgets
        for name in BUSY:
            self.create(name, timer="often")
        # The record holds the inputs of `large` packed. Those of `huge` do not fit, and only the notes have them.
        self.create("large", {"text": "word " * 1000})
        self.create("huge", {"text": random.Random(0).randbytes(24_000).hex()}, timer="hourly")
        self.create("postponed", {"delay": 3600})
        for name in ("retrying", "failed", "deleted", "unwritten"):
            self.create(name)
        self.create("job-running", job="yes")
        fleet.wait_for_calls("pack", finished=False)
        self.create("job-queued", job="yes")
        states = dict.fromkeys([*BUSY, "large", "huge", "deleted", "unwritten"], "Ready")
        states |= {"retrying": "Retrying", "postponed": "Retrying", "failed": "Failed"}
        eventually(lambda: states.items() <= widgets.states().items())

        widgets.delete("deleted")
        fleet.wait_for_calls("erase", 2)
        fleet.wait_for_calls("rest", 2, name="retrying")
        fleet.wait_for_calls("hourly")
        eventually(lambda: [queue["queued"] for queue in self.ask("status")["jobs"]] == [1])

        # Only the old workers go through the relay, so this outcome waits in Redis for a new one.
        self.relay.fail(503, times=float("inf"), when=lambda call: call.method != "GET" and "/unwritten" in call.path)
        self.edit("unwritten")
        fleet.wait_for_calls("change", name="unwritten")

        for name in HELD:
            self.create(name, timer="often")
        held = eventually(lambda: len(calls := self.held()) == len(HELD) and calls)
        self.held_by = {worker: [c.name for c in held if c.pid in worker.children()] for worker in self.workers}
        assert [len(names) for names in self.held_by.values()] == [2, 2]
        for name in BACKLOG:
            self.create(name)
        self.edit()

    def check_that_both_read_the_same(self):
        """Every old thread is taken, so nothing that is stored changes between the two readings."""

        def explain(name, **code):
            report = self.ask("explain", f"{self.widgets.id}/{name}", "-n", self.fleet.namespace, **code)
            handlers = {handler["id"]: handler for handler in report["handlers"]}
            return {"problem": report["problem"], "unwritten": report["queue"]["unwritten"], "handlers": handlers}

        names = ["huge", "postponed", "unwritten"]
        with ThreadPoolExecutor() as pool:
            readings = pool.map(lambda name: explain(name, **self.old), names), pool.map(explain, names)
            old, new = (dict(zip(names, reading, strict=True)) for reading in readings)
        assert old["huge"]["handlers"]["hourly"]["nextTick"]
        assert old["postponed"]["handlers"]["second"]["subhandlers"]
        assert old["unwritten"]["unwritten"] == "change"
        assert without_additions(new, old) == old

    # The update

    def add_a_new_worker(self):
        assert not [call for call in self.fleet.calls(finished=None) if call.name in BACKLOG]
        self.fleet.worker(**PATIENT)
        self.edit()
        eventually(lambda: dict.fromkeys(BACKLOG, "Ready").items() <= self.widgets.states().items())
        self.wait_for_edits(*BUSY, "unwritten")

    def replace_the_watcher(self):
        self.fleet.watcher(**PATIENT).wait_for_log("Standing by")
        self.edit()
        self.watcher.signal(signal.SIGTERM)
        self.edit()
        assert self.watcher.wait() == 0
        self.edit()
        self.wait_for_edits(*BUSY)

    def share_objects_between_old_and_new(self):
        """Free one old thread, and edit until objects have gone both ways, and both indices have a new entry."""
        self.fleet.open(self.held_by[self.workers[0]].pop())
        self.gadgets.create("gadget-late")

        def shared():
            self.edit()
            calls = [call for call in self.fleet.calls("change") if "gadget-late" in call["teams"]["all"]]
            ways = ("".join(self.codes(call for call in calls if call.name == name)) for name in BUSY)
            return any("oldnew" in way and "newold" in way for way in ways)

        eventually(shared)

    def let_an_old_worker_finish(self):
        worker = self.workers[0]
        self.fleet.worker(**PATIENT)
        self.begin_to_stop(worker)
        self.fleet.open(*self.held_by[worker])
        assert worker.wait() == 0
        self.wait_for_edits(*BUSY, *self.held_by[worker])

    def cut_the_last_old_worker_short(self):
        worker = self.workers[1]
        self.cut_short, self.cut_pids = self.held_by[worker], worker.children()
        self.begin_to_stop(worker)
        eventually(lambda: not set(self.daemons().values()) & set(self.cut_pids))
        # Interrupted calls log no end, so `overlaps` cannot speak for them: nothing may have started since.
        assert [self.fleet.calls(name=name, finished=None)[-1] for name in self.cut_short] == self.held()
        eventually(lambda: worker.signal(signal.SIGTERM) or not worker.running)  # a second signal kills its handlers
        for name in self.cut_short:
            self.fleet.open(name)
        self.wait_for_edits(*BUSY, *HELD)

    def replace_the_jobs(self):
        """The new pool gets an old worker's ticket, and then the old pool a new worker's."""
        fleet = self.fleet
        fleet.jobs(queue="slow", namespace=None, **PATIENT)
        fleet.wait_for_calls("pack", name="job-queued", finished=False)
        self.create("job-late", job="yes")
        fleet.open("job-running")
        fleet.wait_for_calls("pack", name="job-late", finished=False)
        self.begin_to_stop(self.jobs)
        fleet.open("job-late")
        fleet.open("job-queued")
        assert self.jobs.wait() == 0

    def finish_the_work(self):
        """Only new code is left."""
        fleet, widgets, gadgets = self.fleet, self.widgets, self.gadgets
        assert not any(process.running for process in self.old_processes)
        assert widgets.finalizers("deleted")
        for handler, name in [("rest", "retrying"), ("erase", "deleted"), *(("often", name) for name in BUSY + HELD)]:
            fleet.wait_for_calls(handler, len(fleet.calls(handler, name)) + 1, name)
        fleet.open("healed")
        self.edit("large", "huge")
        self.wait_for_edits(*BUSY, *HELD, "job-running", "large", "huge")
        widgets.wait_until_gone("deleted")
        states = dict.fromkeys(widgets.states(), "Ready") | {"postponed": "Retrying", "failed": "Failed"}
        eventually(lambda: widgets.states() == states)

        eventually(lambda: self.daemons().keys() == {*GADGETS, "gadget-late"})
        assert set(self.codes(fleet.calls("keep", finished=False))) == {"new"}

        def written(name):
            """What the last daemon returned as it stopped, unless its process was killed."""
            pid = fleet.calls("keep", name)[-1].pid
            return pid in self.cut_pids or gadgets.status(name)["keep"] == pid

        eventually(lambda: all(map(written, GADGETS)))
        gadgets.delete(GADGETS[0])
        gadgets.wait_until_gone(GADGETS[0])

    # Afterwards

    def check_which_code_ran(self):
        fleet = self.fleet
        for process in fleet.processes:
            assert (self.release.banner in process.log) == (process in self.old_processes)
            assert process in self.old_processes or process.running
        for call, code in zip(fleet.calls("code"), self.codes(fleet.calls("code")), strict=True):
            home = self.release.directory if code == "old" else Path(oarlock.__file__).parent
            assert [file for file in call["files"] if not Path(file).is_relative_to(home)] == []

        def ran(handler, *names):
            return self.codes(call for call in fleet.calls(handler, finished=None) if call.name in names)

        assert ran("first", *HELD) == ["old"] * len(HELD)
        assert ran("first", *BACKLOG) == ["new"] * len(BACKLOG)
        assert ran("second", *self.cut_short) == ["old", "old", "new", "new"]
        assert ran("pack", "job-running", "job-queued", "job-late") == ["old", "new", "old"]

    def check_that_nothing_ran_again(self):
        names = [*self.widgets.states(), "deleted"]
        expected = Counter((handler, name) for handler in ("first", "second", "third") for name in names)
        expected.update(("second", name) for name in self.cut_short)
        expected.update([("part", "retrying"), ("part", "postponed"), ("rest", "postponed")])
        counts = Counter((call.handler, call.name) for call in self.fleet.calls(finished=None))
        del expected["second", "retrying"]  # it runs for each try of its sub-handlers
        assert {key: counts[key] for key in expected} == dict(expected)
        for handler, name in [("change", "unwritten"), ("hourly", "huge"), ("detach", "deleted")]:
            assert self.codes(self.fleet.calls(handler, name, finished=None)) == ["old"], handler
        assert "Traceback" not in self.fleet.log

    def check_that_tries_were_counted_on(self):
        for calls in (self.fleet.calls("rest", "retrying"), self.fleet.calls("erase", "deleted")):
            assert self.codes([calls[0], calls[-1]]) == ["old", "new"]
            assert [call.retry for call in calls] == list(range(len(calls)))
            assert len({call["started"] for call in calls[1:]}) == 1  # as read from the record
            assert [call.error is None for call in calls] == [False] * (len(calls) - 1) + [True]

    def check_that_each_edit_was_handled_once(self):
        """Each call's `old` is the whole of what the call before it saw, whichever code stored that."""
        for body in self.widgets.list():
            name = body["metadata"]["name"]
            calls = self.fleet.calls("change", name)
            seen = [self.fleet.calls("first", name)[0].spec, *(call["new"]["spec"] for call in calls)]
            assert [*(call["old"]["spec"] for call in calls), body["spec"]] == seen, name
            assert all(set(GADGETS) <= set(call["teams"]["all"]) for call in calls), name

    def check_that_nothing_overlapped(self):
        assert overlaps([call for call in self.fleet.calls() if call.handler not in ("part", "rest")]) == []

    # Tools

    def create(self, name, spec=None, **labels):
        self.widgets.create(name, spec={"edit": 0, **(spec or {})}, labels=labels)

    def edit(self, *names):
        """By default the busy objects, and those that old code holds."""
        self.edits += 1
        for name in names or [*BUSY, *HELD, "job-running"]:
            self.widgets.patch(name, spec={"edit": self.edits})

    def wait_for_edits(self, *names):
        for name in names:
            edit = self.widgets.get(name)["spec"]["edit"]
            eventually(
                lambda name=name, edit=edit: self.widgets.status(name)["change"] == edit,
                message=f"{name} shows the result of edit {edit}",
            )

    def begin_to_stop(self, process):
        process.signal(signal.SIGTERM)
        process.wait_for_log("Stopping")
        self.edit()

    def ask(self, *args, **code):
        return json.loads(self.fleet.cli(*args, "-o", "json", **code).stdout)

    def held(self):
        return [call for call in self.fleet.calls("second", finished=False) if call.name in HELD]

    def daemons(self):
        """The process of each object's daemon. Two at once fail the test."""
        calls = self.fleet.calls("keep", finished=False)
        if len({call.name for call in calls}) != len(calls):
            pytest.fail(f"Two daemons run for one object: {calls}")
        return {call.name: call.pid for call in calls}

    def codes(self, calls):
        """For each call "old" or "new", by the files that its process has imported."""
        folder = self.release.directory
        old = {call.pid for call in self.fleet.calls("code") if Path(call["files"][0]).is_relative_to(folder)}
        return ["old" if call.pid in old else "new" for call in calls]


def without_additions(new, old):
    """Later releases may add fields to a command's JSON."""
    if isinstance(new, dict) and isinstance(old, dict):
        return {key: without_additions(value, old[key]) for key, value in new.items() if key in old}
    if isinstance(new, list) and isinstance(old, list) and len(new) == len(old):
        return list(map(without_additions, new, old))
    return new
