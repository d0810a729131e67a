"""`python -m oarlock.kopf`: run a script or a module in which `import kopf` gives Oarlock's implementation."""

import importlib.util
import os
import runpy
import sys

from oarlock.common.errors import UsageError
from oarlock.kopf import install

_USAGE = """usage: python -m oarlock.kopf (SCRIPT | -m MODULE) [ARGUMENTS...]

Run a program as Python would, with Oarlock behind `import kopf`."""


def main(words: list[str]) -> None:
    install()
    match words:
        case ["-h" | "--help"]:
            print(_USAGE)
        case ["-m", module, *arguments]:
            if module.startswith(".") or not importlib.util.find_spec(module.partition(".")[0]):
                raise UsageError(f"There is no module {module}. Install it, or start in the directory that holds it.")
            sys.argv[:] = [module, *arguments]
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case [script, *_] if not script.startswith("-"):
            if not os.path.exists(script):
                raise UsageError(f"The script {script} does not exist. Check the path, or give a module with -m.")
            sys.argv[:] = words
            if not sys.flags.safe_path:
                sys.path[0] = os.path.dirname(os.path.realpath(script))
            runpy.run_path(script, run_name="__main__")
        case _:
            sys.exit(_USAGE)


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except UsageError as error:
        sys.exit(f"Error: {error}")
