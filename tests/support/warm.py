"""Starts `python -P -m oarlock` as a fork of a process that has the libraries imported, which is most of a start.

The fork imports Oarlock and `kubernetes` itself, with its own environment. Run as a script, this file is that process.
"""

import atexit
import contextlib
import functools
import gc
import importlib
import json
import os
import runpy
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

COMMAND = [sys.executable, "-P", "-m", "oarlock"]

# Only libraries that read nothing from the environment when they are imported.
_LIBRARIES = [
    "asyncio",
    "concurrent.futures.thread",
    "click",
    "dateutil.parser",
    "httptools",
    "orjson",
    "pydantic.fields",
    "pydantic.main",
    "pydantic.type_adapter",
    "redis",
    "requests",
    "requests_oauthlib",
    "rq",
    "urllib3",
    "websocket",
    "yaml",
]
_asking = threading.Lock()


def can_start(command, env):
    """Not with settings that the interpreter reads at its own start."""
    own = {"PYTHONPATH", "PYTHONUNBUFFERED"}
    unusual = any(key.startswith("PYTHON") and os.environ.get(key) != env[key] for key in env.keys() - own)
    return sys.platform == "linux" and command[: len(COMMAND)] == COMMAND and not unusual


class Fork:
    """As much of `subprocess.Popen` as a `Process` needs. It joins the process group `group`."""

    def __init__(self, command, log, *, env, cwd, group):
        self.returncode, self._command = None, command
        self._status = Path(f"{log}.status")
        self._status.unlink(missing_ok=True)
        log.write_bytes(b"")
        order = {"argv": command[len(COMMAND) :], "log": str(log), "env": env, "cwd": str(cwd), "group": group}
        with _asking:
            server = _server()
            print(json.dumps(order), file=server.stdin, flush=True)
            self.pid = int(server.stdout.readline())

    def poll(self):
        with contextlib.suppress(FileNotFoundError, ValueError):
            self.returncode = int(self._status.read_text())
        return self.returncode

    def wait(self, timeout=60):
        deadline = time.monotonic() + timeout
        while self.poll() is None:
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired(self._command, timeout)
            time.sleep(0.01)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)


@functools.cache
def _server():
    """It ends when its input does, however this process has ended."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    server = subprocess.Popen([sys.executable, "-P", "-u", __file__], process_group=0, **pipes)
    atexit.register(server.communicate)
    return server


def _serve():
    """Returns only in a fork, with its order."""
    logs = {}

    def reap(*_):
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                with contextlib.suppress(FileNotFoundError):  # the test's folder has gone
                    Path(f"{logs.pop(ended[0])}.status").write_text(str(os.waitstatus_to_exitcode(ended[1])))

    for library in _LIBRARIES:
        importlib.import_module(library)
    gc.freeze()
    signal.signal(signal.SIGCHLD, reap)
    for order in map(json.loads, sys.stdin):
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
        pid = os.fork()
        if pid:
            logs[pid] = order["log"]
        else:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
        if not pid:
            return order
        print(pid)
    sys.exit()


def _become(order):
    os.setpgid(0, order["group"])
    with open(os.devnull) as nothing, open(order["log"], "wb") as log:
        for file, descriptor in ((nothing, 0), (log, 1), (log, 2)):
            os.dup2(file.fileno(), descriptor)
    os.chdir(order["cwd"])
    os.environ.clear()
    os.environ.update(order["env"])
    sys.path[:0] = filter(None, order["env"].get("PYTHONPATH", "").split(os.pathsep))
    sys.argv[1:] = order["argv"]
    signal.signal(signal.SIGINT, signal.default_int_handler)
    runpy.run_module("oarlock", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    _become(_serve())
