"""What a mutating webhook changes because we write is no change, and what others change still is."""

import redis

from oarlock.common.jsonable import merge
from oarlock.workers.progress import stamps
from oarlock.workers.progress.inputs import Inputs
from support import eventually, free_port, unique
from support.offline import NAMES, widget

WEBHOOK = """
    import time
    import oarlock
    from calllog import is_open

    @oarlock.on.startup()
    def start(settings, **_):
        settings.admission.port, settings.admission.managed = $port, $name

    @oarlock.on.mutate(*$widgets, operation="UPDATE")
    def stamp(patch, **_):
        if not is_open("retired"):
            patch.metadata.annotations["stamp"] = patch.spec["stamp"] = str(time.time())
"""
HANDLERS = """
    import oarlock
    from calllog import logged, record

    @oarlock.on.update(*$widgets)
    def change(diff, name, **_):
        record("change", name=name, fields=sorted(".".join(item.field) for item in diff))
        return "seen"

    @oarlock.reconcile(*$widgets, field="spec", ready=True)
    @logged
    def keep(spec, **_):
        if spec.get("fail"):
            raise oarlock.PermanentError("no")

    @oarlock.on.create(*$widgets)
    def make(**_):
        pass
"""


def test_a_webhooks_stamp_wakes_no_handler(crd, fleet, redis_server, http_relay):
    widgets, other = crd(), unique("hook")
    fleet.write(HANDLERS, widgets=widgets)
    fleet.write(WEBHOOK, "webhook.py", widgets=widgets, port=free_port(), name=other)
    webhook = fleet.run(files=["webhook.py"], name=other)
    widgets.create("a", spec={"size": 0})
    eventually(lambda: "stamp" in widgets.patch("a", labels={"try": unique("n")})["spec"])
    fleet.run(redis=redis_server.url, kubeconfig=http_relay.kubeconfig, lease=3)

    def changes():
        return [call["fields"] for call in fleet.calls("change")]

    def rest():
        """Another object's turn comes and goes with no write to this one."""

        def is_quiet():
            version, probe = widgets.get("a")["metadata"]["resourceVersion"], unique("probe")
            widgets.create(probe, spec={})
            widgets.wait_for_state(probe)
            return widgets.get("a")["metadata"]["resourceVersion"] == version and version

        return eventually(is_quiet, 30)

    rest()
    assert (changes(), len(fleet.calls("keep", "a"))) == ([], 1)

    # One edit, and another that gets in just before our first write about it.
    late = [{"colour": "red"}]
    http_relay.before = lambda request: request.method == "PATCH" and late and widgets.patch("a", spec=late.pop())
    widgets.patch("a", spec={"size": 1})
    eventually(lambda: any("spec.colour" in fields for fields in changes()))
    rest()
    assert 1 <= len(changes()) <= 2
    assert all({"spec.size", "spec.colour"} & set(fields) for fields in changes())

    widgets.patch("a", spec={"fail": True})
    widgets.wait_for_state("a", "Failed")
    rest()
    assert len([call for call in fleet.calls("keep", "a") if call.spec.get("fail")]) == 1
    widgets.patch("a", spec={"fail": None})
    widgets.wait_for_state("a")

    version, seen, kept = rest(), changes(), len(fleet.calls("keep", "a"))
    redis.Redis.from_url(redis_server.url).flushall()
    fleet.wait_for_calls("keep", kept + 1, "a")
    assert (rest(), changes()) == (version, seen)

    fleet.open("retired")
    widgets.patch("a", spec={"stamp": "by hand"})
    eventually(lambda: changes() == [*seen, ["spec.stamp"]])
    eventually(lambda: "spec" not in widgets.annotations("a").get(f"{fleet.name}.oarlock.dev/stamps", ""))
    assert webhook.terminate() == 0


def test_a_stamp_inside_a_list_hides_nothing_beside_it():
    def body(image, time):
        return widget(spec={"containers": [{"image": image, "time": time}]})

    def digest(of, found):
        marked = merge(of, {"metadata": {"annotations": {NAMES.stamps: stamps.encode(found)}}})
        return stamps.unstamped(Inputs(marked), NAMES, {}).snapshot().digest

    first, second, third = (Inputs(body("a", time)) for time in (1, 2, 3))
    once = stamps.after_write([], first.value(), second.value(), {}, learn=True)
    twice = stamps.after_write(once, second.value(), third.value(), {}, learn=True)
    baseline = first.snapshot().digest
    assert digest(body("a", 2), once) == digest(body("a", 9), twice) == baseline
    assert baseline not in (digest(body("a", 3), once), digest(body("b", 3), twice))


def test_a_damaged_annotation_is_passed_over():
    for text in (
        "{",
        "3",
        "[[1]]",
        '[[["metadata"], 1, null]]',
        '[[["metadata", "uid"], null, null]]',
        "[[[0], 1, null]]",
    ):
        inputs = Inputs(widget(annotations={NAMES.stamps: text}))
        assert stamps.unstamped(inputs, NAMES, {}) is inputs
