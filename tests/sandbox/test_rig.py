"""The rig's own faults and logs must be real, or the tests that rest on them could not fail."""

import http.client
import json
import sys
from contextlib import closing

import psutil
import pytest
import redis

from oarlock.common.queue.connection import connect
from support import eventually, overlaps


def test_a_kind_handle_covers_an_objects_life(crd):
    widgets = crd()
    widgets.create("a", spec={"size": 1}, labels={"x": "y"})
    widgets.patch("a", spec={"size": 2}, annotations={"op.oarlock.dev/state": "Ready"})
    widgets.patch_status("a", {"seen": True})
    body = widgets.wait_for_state("a")
    assert (body["spec"], body["status"]) == ({"size": 2}, {"seen": True})
    assert widgets.list(labelSelector="x=z") == []
    widgets.delete("a")
    assert widgets.find("a") is None


def test_eventually_says_what_it_last_saw():
    with pytest.raises(AssertionError, match=r"(?s)\{\}\[.size.\].*KeyError"):
        eventually(lambda: {}["size"], timeout=0)


def test_the_relay_stalls_cuts_and_refuses(relay, redis_url):
    link = relay(redis_url)
    link.chunk = 3
    client = connect(link.url, timeout=1)
    assert client.echo("x" * 100) == b"x" * 100
    link.stall()
    with pytest.raises(redis.TimeoutError):
        client.ping()
    assert client.ping()
    link.refuse()
    with pytest.raises(redis.ConnectionError):
        client.ping()
    link.accept()
    assert client.ping()


def test_the_http_relay_injects_faults_and_cuts_watches(http_relay, kube, namespace):
    maps = kube.kind("v1", "ConfigMap", namespace)
    http_relay.fail(429, retry_after=7)
    with closing(http.client.HTTPConnection(http_relay.url.removeprefix("http://"), timeout=30)) as connection:
        connection.request("GET", maps.path())
        reply = connection.getresponse()
        assert (reply.status, reply.headers["Retry-After"], json.load(reply)["code"]) == (429, "7", 429)
        connection.request("GET", f"{maps.path()}?watch=true&resourceVersion=0")
        stream = connection.getresponse()
        maps.create("a")
        assert json.loads(stream.readline())["object"]["metadata"]["name"] == "a"
        http_relay.cut_watches()
        with pytest.raises(http.client.IncompleteRead):
            stream.read()
    assert [(request.watch, request.status) for request in http_relay.requests] == [(False, 429), (True, 200)]


def test_the_call_log_shows_an_overlap_across_processes(fleet):
    script = fleet.write("""
        from calllog import logged, wait_for

        @logged("extra")
        def handle(**_):
            wait_for("go")

        handle(body={"metadata": {"name": "a", "uid": "1", "resourceVersion": "5"}}, extra=7)
    """)
    processes = [fleet.spawn([sys.executable, script]) for _ in range(3)]
    fleet.wait_for_calls("handle", 3, finished=False)
    processes[0].freeze()
    eventually(lambda: psutil.Process(processes[0].pid).status() == psutil.STATUS_STOPPED)
    processes[0].kill()
    fleet.open("go")
    calls = fleet.wait_for_calls("handle", 2)
    assert [(call.name, call.version, call["extra"]) for call in calls] == [("a", 5, 7)] * 2
    assert overlaps(calls) == [tuple(calls)]
    assert [call.pid for call in fleet.calls(finished=False)] == [processes[0].pid]
