"""An annotation that cannot be read stops its own object, visibly, and no other."""

import base64
import json
import zlib

from support import eventually


def test_an_unreadable_record_is_reported_and_creates_nothing_again(crd, fleet, name):
    widgets, annotation = crd(), f"{name}.oarlock.dev/progress"
    bomb = base64.b64encode(zlib.compress(b" " * 2**24)).decode()
    texts = {
        "damaged": lambda uid: json.dumps({"v": 1, "uid": uid})[:-1],
        "edited": lambda uid: json.dumps({"v": 1, "uid": uid, "handlers": {"make": {"tries": "many"}}}),
        "bomb": lambda uid: json.dumps({"v": 1, "uid": uid, "packed": bomb}),
        "future": lambda uid: json.dumps({"v": 2, "uid": uid}),
    }
    planted = {}
    for key, text in texts.items():
        planted[key] = text(widgets.create(key, spec={"size": 1})["metadata"]["uid"])
        widgets.patch(key, annotations={annotation: planted[key]})
    source = """
        import oarlock
        from calllog import logged

        @oarlock.on.create(*$widgets)
        @logged
        def make(**_): pass
    """
    fleet.write(source, widgets=widgets)
    fleet.run()
    widgets.create("sound", spec={"size": 1})

    # A later release keeps the state of its own records.
    wanted = {"sound": "Ready", "damaged": "Failed", "edited": "Failed", "bomb": "Failed", "future": None}
    eventually(lambda: widgets.states() == wanted)
    for key, cure in {"damaged": "oarlock retry", "edited": "tries", "bomb": "unpack", "future": "Upgrade"}.items():
        fleet.wait_for_log(f"{key}.*cannot be read.*{cure}")
    assert {key: widgets.annotations(key)[annotation] for key in texts} == planted
    assert [call.name for call in fleet.calls("make")] == ["sound"]

    widgets.patch("damaged", annotations={annotation: None})
    widgets.wait_for_state("damaged", "Ready")
    assert [call.name for call in fleet.calls("make")] == ["sound", "damaged"]
