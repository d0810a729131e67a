import json
import logging
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oarlock.common.logs import JsonFormatter, ObjectLogger, TextFormatter
from oarlock.common.resources import Resource

WIDGETS = Resource("example.dev", "v1", "widgets", kind="Widget")
BODY = {"metadata": {"namespace": "shop", "name": "a", "uid": "u1"}}


def test_a_text_line_names_the_object(caplog):
    ObjectLogger(WIDGETS, BODY).warning("%d%% done", 50)
    ObjectLogger(WIDGETS, {"metadata": {"name": "100%s"}}).warning("%d left", 2)
    first, second = map(TextFormatter().format, caplog.records)
    assert first.endswith("] [Widget shop/a] 50% done")
    assert second.endswith("] [Widget 100%s] 2 left")


def test_a_json_line_has_the_object_the_traceback_and_extras_as_fields(caplog):
    try:
        raise ValueError("boom")
    except ValueError:
        ObjectLogger(WIDGETS, BODY).exception("failed", extra={"zone": "eu", "severity": "forged", "huge": 2**70})
    line = json.loads(JsonFormatter().format(caplog.records[0]))
    assert line["object"] == {"apiVersion": "example.dev/v1", "kind": "Widget", **BODY["metadata"]}
    assert (line["severity"], line["message"], line["zone"], line["huge"]) == ("error", "failed", "eu", str(2**70))
    assert line["traceback"].endswith("ValueError: boom")


@settings(derandomize=True)
@given(st.text(st.sampled_from("\n\r\x1b\x00\x85\x0b\u2028\ud800") | st.characters()))
def test_no_text_can_forge_a_line(text):
    record = logging.makeLogRecord({"name": "root", "msg": text, "object": {"kind": "Widget", "name": text}})
    formatted = TextFormatter().format(record)
    assert all(line.startswith("    | ") for line in formatted.splitlines()[1:])
    assert b"\x1b" not in formatted.encode()
    assert "\n" not in JsonFormatter().format(record)


@pytest.mark.parametrize(
    ("internals", "shown"), [(False, ["mine", "oarlock.objects"]), (True, ["mine", "oarlock.objects", "oarlock.x"])]
)
def test_debug_lines_of_libraries_stay_off(internals, shown):
    script = f"""
import logging
from oarlock.common import logs
logs.configure(logging.INFO, "text")
logs.configure(logging.DEBUG, "json", internals={internals})
for name in "mine", "oarlock.objects", "oarlock.x", "kubernetes.client.rest", "urllib3.connectionpool":
    logging.getLogger(name).debug("hello")
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stderr
    assert [json.loads(line)["logger"] for line in output.splitlines()] == shown
