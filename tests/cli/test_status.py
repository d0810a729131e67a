"""`oarlock status`, `pause` and `resume`."""

import json

from support import consistently, eventually

HANDLERS = """
    import oarlock
    from calllog import logged

    @oarlock.on.create(*$widgets)
    @logged
    def make(spec, **_):
        if "error" in spec:
            raise oarlock.PermanentError(spec["error"])
"""


def test_pause_holds_the_fleet_and_status_shows_why(crd, fleet, port):
    widgets = crd()
    fleet.write(HANDLERS, widgets=widgets)
    fleet.run()
    fleet.web(files=[], bind=port.address)
    widgets.create("broken", spec={"error": "no \x1b[2Jgood"})
    eventually(lambda: port.value("objects", state="Failed") == 1)

    assert "is now paused" in fleet.cli("pause").stdout
    assert "was already paused" in fleet.cli("pause").stdout
    fleet.wait_for_log("The fleet is paused")
    widgets.create("held", spec={})
    eventually(lambda: port.value("queue_depth") >= 1 and port.value("paused") == 1)
    consistently(lambda: not fleet.calls(name="held"))

    text = fleet.cli("status").stdout
    assert text.startswith(f"{fleet.name} (paused)\n")
    assert any("/broken" in line and "Failed" in line and "good" in line for line in text.splitlines())
    assert "\x1b" not in text
    status = json.loads(fleet.cli("status", "-o", "json", "--search", "BROKEN", "--state", "failed").stdout)
    assert status.keys() == port.get("/status.json").json().keys()
    assert [item["name"] for item in status["trouble"]["items"]] == [f"{fleet.namespace}/broken"]
    assert [(watch["resource"], watch["state"]) for watch in status["watches"]] == [(widgets.id, "watching")]

    assert "has resumed" in fleet.cli("resume").stdout
    widgets.wait_for_state("held")
    fleet.wait_for_log("no longer paused")
    eventually(lambda: port.value("paused") == port.value("queue_depth") == 0)


def test_a_wrong_name_or_redis_is_refused_and_watch_goes_on(fleet, staged, redis_server):
    env = {"OARLOCK_REDIS": redis_server.url}
    refused = fleet.cli("pause", "--name", "typo", env=env, check=False)
    assert (refused.returncode, f"It has: {fleet.name}." in refused.stderr) == (1, True)
    assert staged.store.redis.keys("oarlock:typo:*") == []

    watch = fleet.start("status", "--watch", "-o", "json", redis=redis_server.url)
    watch.wait_for_log('"redis_up":true')
    redis_server.stop()
    watch.wait_for_log('"redis_up":false')
    refused = fleet.cli("status", env=env, check=False)
    assert (refused.returncode, "cannot be used" in refused.stderr, refused.stdout) == (1, True, "")
