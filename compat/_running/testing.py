"""`kopf.testing`."""

import concurrent.futures
import logging
import threading
from types import TracebackType
from typing import Any, Self

from click.testing import CliRunner, Result

from oarlock._declaring.registry import Registry
from oarlock.kopf._running.cli import CLIControls, main
from oarlock.kopf._surface.settings import OperatorSettings

__all__ = ["KopfRunner"]


class KopfRunner:
    """Runs a command line such as `["run", "-A", "handlers.py"]` in a thread, for the length of a `with` block.

    The block starts once the operator is ready. The output and the exit code can be read after it.
    """

    output = property(lambda self: self.future.result().output)
    stdout = property(lambda self: self.future.result().stdout)
    stdout_bytes = property(lambda self: self.future.result().stdout_bytes)
    stderr = property(lambda self: self.future.result().stderr)
    stderr_bytes = property(lambda self: self.future.result().stderr_bytes)
    exit_code = property(lambda self: self.future.result().exit_code)
    exception = property(lambda self: self.future.result().exception)
    exc_info = property(lambda self: self.future.result().exc_info)

    def __init__(
        self,
        *args: Any,
        reraise: bool = True,
        timeout: float | None = None,
        registry: Registry | None = None,
        settings: OperatorSettings | None = None,
        **kwargs: Any,
    ) -> None:
        self.args, self.kwargs = args, kwargs
        self.reraise, self.timeout = reraise, timeout
        self.registry, self.settings = registry, settings
        self.future: concurrent.futures.Future[Result] = concurrent.futures.Future()
        self._ready, self._stop = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._invoke, name="kopf-runner", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        try:
            self._ready.wait(self.timeout)
        except BaseException:
            self._stop.set()
            raise
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._stop.set()
        self._thread.join(self.timeout)
        if self._thread.is_alive():
            raise TimeoutError(f"The operator has not stopped in {self.timeout} s.")
        if self.reraise and self.exception is not None:
            if isinstance(self.exception, SystemExit):
                self.exception.add_note(self.output)
            raise self.exception from error

    def _invoke(self) -> None:
        controls = CLIControls(self._ready, self._stop, self.registry, self.settings)
        handlers, level = logging.root.handlers[:], logging.root.level
        # Tests may run side by side on one cluster, each with a private Redis.
        kwargs: dict[str, Any] = {"default_map": {"run": {"shared_name": True}}, **self.kwargs}
        try:
            self.future.set_result(CliRunner().invoke(main, *self.args, obj=controls, **kwargs))
        except BaseException as error:
            self.future.set_exception(error)
        finally:
            logging.root.handlers = handlers  # the command's own writes to a stream that is closed now
            logging.root.setLevel(level)
            self._ready.set()
