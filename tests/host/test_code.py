"""`kubernetes` is imported before the fork, and configured before the operator's code runs."""

import subprocess
import sys

import pytest

HANDLERS = """
    import sys
    import oarlock
    from calllog import record
    loaded = "kubernetes" in sys.modules

    @oarlock.on.create(*$widgets, queue=QUEUE)
    def look(namespace, **_):
        from kubernetes import client
        record("look", loaded=loaded, found=client.CoreV1Api().read_namespace(namespace).metadata.name)
"""


@pytest.mark.parametrize("queue", [None, "slow"])
def test_a_handler_that_imports_it_late_finds_it_loaded_and_configured(crd, fleet, namespace, queue):
    widgets = crd()
    fleet.write(HANDLERS.replace("QUEUE", repr(queue)), widgets=widgets)
    fleet.run()
    widgets.create("a")
    [call] = fleet.wait_for_calls("look")
    assert call.values == {"loaded": True, "found": namespace}


def test_it_is_loaded_only_once_a_command_is_given_code():
    code = """
import sys, oarlock.cli.run, oarlock.cli.watcher, oarlock.cli.web, oarlock.cli._code
print("kubernetes" in sys.modules)
oarlock.cli._code.code_from({"files": (), "modules": ("handlers",)})
print("kubernetes" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["False", "True"]
