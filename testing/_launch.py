"""The `oarlock` command, with each handler call appended to the file that the first argument names."""

import sys
from functools import partial
from pathlib import Path

from oarlock.cli.main import main
from oarlock.testing._calls import append_call
from oarlock.workers.program.calls import OBSERVERS

if __name__ == "__main__":
    OBSERVERS.append(partial(append_call, Path(sys.argv.pop(1))))  # every process that is forked inherits it
    main(prog_name="oarlock")
