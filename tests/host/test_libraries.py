"""Libraries are loaded only for code that uses them, and `kubernetes` is configured whenever that happens."""

import subprocess
import sys

import pytest

HANDLERS = """
    import importlib, sys
    import oarlock
    from calllog import record
    shared = "kubernetes" in sys.modules
    IMPORT

    @oarlock.on.create(*$widgets)
    def look(namespace, **_):
        loaded = "kubernetes" in sys.modules
        client = importlib.import_module("kubernetes").client
        found = client.CoreV1Api().read_namespace(namespace).metadata.name
        record("look", shared=shared, loaded=loaded, found=found)
"""


@pytest.mark.parametrize(
    ("statement", "shared", "loaded"),
    [
        ("from kubernetes import client", True, True),
        ("importlib.import_module('kubernetes')", False, True),  # as through a module of the operator's own
        ("", False, False),
    ],
)
def test_it_is_configured_however_late_it_is_imported(crd, fleet, namespace, statement, shared, loaded):
    widgets = crd()
    fleet.write(HANDLERS.replace("IMPORT", statement), widgets=widgets)
    fleet.run()
    widgets.create("a")
    [call] = fleet.wait_for_calls("look")
    assert call.values == {"shared": shared, "loaded": loaded, "found": namespace}


@pytest.mark.parametrize(
    ("place", "shared"), [("helper.py", True), ("helper/__init__.py", True), ("lib/helper.py", False)]
)
def test_an_import_inside_a_helpers_function_is_made_before_threads_can_race_for_it(crd, fleet, place, shared):
    widgets = crd()
    statement = "" if shared else f"sys.path.append({str(fleet.directory / 'lib')!r}); import helper"
    fleet.write(HANDLERS.replace("IMPORT", statement), widgets=widgets)
    (fleet.directory / place).parent.mkdir(exist_ok=True)
    (fleet.directory / place).write_text("def late():\n    from kubernetes.client.rest import ApiException\n")
    fleet.run()
    widgets.create("a")
    [call] = fleet.wait_for_calls("look")
    assert (call.values["shared"], call.values["loaded"]) == (shared, True)


def test_the_supervisor_holds_no_library_that_only_some_operators_need():
    code = "import sys, oarlock.cli.run; print(sorted({'gunicorn', 'kubernetes', 'redis', 'rq'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "['redis']\n"
