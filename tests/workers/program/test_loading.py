"""Each case imports in a process of its own, since loading changes `sys.path` and `sys.modules`."""

import subprocess
import sys

import pytest

HANDLER = "import oarlock\n@oarlock.on.create('widgets')\ndef {}(**_): pass\n"
SCRIPT = """
import sys
from oarlock.common.errors import UsageError
from oarlock.workers.program.loading import load
try:
    registry = load([a for a in sys.argv[1:] if a[0] != "+"], [a[1:] for a in sys.argv[1:] if a[0] == "+"])
    print(*(handler.id for handler in registry.handlers))
except UsageError as error:
    print(error)
"""


@pytest.fixture
def load(tmp_path):
    def load(files, *sources):
        """Give the ids of the handlers, or the message. A source that starts with + is a module."""
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        command = [sys.executable, "-P", "-c", SCRIPT, *sources]
        return subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()

    return load


def test_file_names_hide_neither_the_standard_library_nor_installed_packages(load):
    files = {
        "a/operator.py": "import operator, colorsys, common\noperator.add, colorsys.rgb_to_hls, common.MINE\n"
        + HANDLER.format("one"),
        "a/colorsys.py": "",
        "a/common.py": "MINE = 1",
        "b/psutil.py": "import psutil\npsutil.Process\n" + HANDLER.format("two"),
    }
    assert load(files, "a/operator.py", "b/psutil.py") == "one two"


def test_a_sibling_goes_before_an_installed_package(load):
    files = {"main.py": "from psutil import MINE\n" + HANDLER.format("one"), "psutil.py": "MINE = 1"}
    assert load(files, "main.py") == "one"


def test_each_file_runs_once_however_it_is_reached(load):
    files = {"a.py": "import b\n" + HANDLER.format("one"), "b.py": HANDLER.format("two"), "c.py": "import a"}
    assert load(files, "a.py", "b.py", "./a.py", "c.py", "+b") == "two one"


def test_files_of_one_name_and_files_with_odd_names_all_load(load):
    names = ["x/handlers.py", "y/handlers.py", "my-op.v2.py", "script"]
    files = {name: HANDLER.format(f"h{number}") for number, name in enumerate(names)}
    assert load(files, *names) == "h0 h1 h2 h3"


@pytest.mark.parametrize("source", ["shop/ops/main.py", "+shop.ops.main"])
def test_a_file_in_a_package_can_import_from_it(load, source):
    main = "from .. import util\nimport shop.util\nassert util is shop.util\n" + HANDLER.format("one")
    files = {"shop/__init__.py": "", "shop/util.py": "", "shop/ops/__init__.py": "", "shop/ops/main.py": main}
    assert load(files, source) == "one"


def test_a_traceback_has_only_the_users_frames(load, tmp_path):
    message = load({"main.py": "import helper\n", "helper.py": "\n1 / 0\n"}, "main.py")
    assert [line.strip() for line in message.splitlines() if line.startswith("  File")] == [
        f'File "{tmp_path}/main.py", line 1, in <module>',
        f'File "{tmp_path}/helper.py", line 2, in <module>',
    ]
    assert message.endswith("ZeroDivisionError: division by zero")


@pytest.mark.parametrize(
    ("text", "source", "expected"),
    [
        ("def f(:\n", "main.py", "SyntaxError"),
        ("raise SystemExit(0)", "main.py", "SystemExit: 0"),
        ("", "main.py", "There are no handlers in main.py."),
        ("", ".", ". is a directory."),
        ("", "+absent.module", "There is no such module."),
        ("import absent", "+main", "No module named 'absent'"),
        ("", "+operator", "The standard library has the name 'operator'."),
    ],
)
def test_a_fault_is_named(load, text, source, expected):
    assert expected in load({"main.py": text}, source)
