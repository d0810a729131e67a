"""`python -m oarlock`, the same as the `oarlock` command."""

import os
import sys

if __name__ == "__main__":
    # Python has put the current directory first, where an operator's secrets.py would hide the standard library's.
    if not sys.flags.safe_path and sys.path[0] == os.getcwd():
        del sys.path[0]

    from oarlock.cli.main import main

    main(prog_name="oarlock")
