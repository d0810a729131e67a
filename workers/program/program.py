"""The operator's code in one process: its startup, its login and its cleanup."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from oarlock._arguments.views import Memo
from oarlock._declaring.handlers import Handler, Trigger
from oarlock._declaring.registry import Registry
from oarlock._errors import PermanentError, TemporaryError
from oarlock._helpers.context import Call
from oarlock._settings import Settings
from oarlock.common.errors import OarlockError, UsageError
from oarlock.common.kube.api import Api
from oarlock.common.kube.credentials import Credentials
from oarlock.common.kube.login import Login
from oarlock.common.kube.pacing import pace_clients
from oarlock.common.metrics import Metrics
from oarlock.common.options import Options
from oarlock.workers.helpers.services import Services
from oarlock.workers.indices.follower import Indices
from oarlock.workers.program.calls import try_arguments
from oarlock.workers.program.dialect import Dialect
from oarlock.workers.program.login import log_in
from oarlock.workers.program.loop import Loop
from oarlock.workers.program.memos import Memos
from oarlock.workers.progress.outcome import after_failure, describe, is_ignored
from oarlock.workers.progress.record import BLANK

logger = logging.getLogger("oarlock.activities")


class Stopped(OarlockError):
    """The process was told to stop before it had started."""


class Program:
    """A program that embeds the operator may give its own `loop`, `memo` and `settings`."""

    api: Api  # once it has started

    def __init__(
        self,
        *,
        registry: Registry,
        options: Options,
        dialect: Dialect,
        credentials: Credentials | None,
        metrics: Metrics,
        loop: asyncio.AbstractEventLoop | None = None,
        memo: Any = None,
        settings: Any = None,
    ) -> None:
        self.registry = registry
        self.options = options
        self.dialect = dialect
        self.metrics = metrics
        self.affinity = options.affinity or dialect.affinity
        self.loop = Loop(loop, threads=options.threads)
        self.memos = Memos(Memo() if memo is None else memo)
        self.indices = Indices(registry)
        self.services = Services()
        self.settings = Settings()
        self.handlers_settings = dialect.new_settings() if settings is None else settings
        self.started = False  # its startup handlers have all run
        self._credentials = credentials

    def start(self, stop: threading.Event, throttle: Callable[[], None] | None = None) -> None:
        """Raises `UsageError` if a startup handler fails for good, and `Stopped`."""
        for handler in self.activities(Trigger.STARTUP):
            self.run_until_done(handler, stop)
        self.started = True
        self.settings = self.dialect.read_settings(self.handlers_settings)
        credentials = self._log_in(stop)
        pace_clients(credentials.server, throttle)
        self.api = Api(credentials, metrics=self.metrics, pool_size=self.options.threads, throttle=throttle)
        self.services.start(self.api, self.options.name, self.settings)

    def clean_up(self) -> None:
        """Each cleanup handler gets one try, unless it asks for more with `retries=` or `timeout=`."""
        for handler in self.activities(Trigger.CLEANUP):
            patience = threading.Event()
            if handler.retries is None and handler.timeout is None:
                patience.set()
            try:
                self.run_until_done(handler, patience)
            except UsageError as error:
                logger.error("%s", error)
            except Stopped:
                continue

    def close(self) -> None:
        self.services.close()
        self.loop.close()
        if hasattr(self, "api"):
            self.api.close()

    def activities(self, trigger: Trigger) -> Iterator[Handler]:
        """The handlers that belong to no kind. One that is registered twice comes once."""
        yield from {(id(handler.fn), handler.id): handler for handler in self.registry.of(trigger)}.values()

    def run_until_done(self, handler: Handler, stop: threading.Event) -> Any:
        """Call such a handler as often as its options allow, and return its result."""
        entry, activity = BLANK, self.dialect.activity(handler.trigger)
        while True:
            arguments = {
                **self.indices.views,
                **try_arguments(handler, entry, time.time()),
                "logger": logging.getLogger(f"{self.dialect.activity_logger}.{activity}"),
                "memo": self.memos.shared,
                "activity": activity,
                "settings": self.handlers_settings,
            }
            try:
                return self.loop.invoke(Call(handler, arguments, self.services))
            except Exception as error:
                what = f"The {handler.trigger} handler {handler.id!r} failed"
                deliberate = isinstance(error, TemporaryError | PermanentError | UsageError)
                if is_ignored(handler, error):
                    logger.error("%s, which it ignores.", what, exc_info=error)
                    return None
                now, backoff = time.time(), self.settings.backoff
                entry = after_failure(handler, entry, error, describe(error), now=now, default_backoff=backoff)
                if entry.next is None or isinstance(error, UsageError):
                    if not deliberate:
                        logger.error("%s.", what, exc_info=error)
                    raise UsageError(f"{what}: {entry.error}") from error
                again = "" if stop.is_set() else f", and is tried again in {entry.next - now:.1f} s"
                logger.error("%s%s: %s", what, again, entry.error, exc_info=None if deliberate else error)
                if stop.wait(entry.next - now):
                    raise Stopped from None

    def _log_in(self, stop: threading.Event) -> Credentials:
        if not self.registry.of(Trigger.LOGIN):
            return self._credentials or Credentials.load()
        credentials = log_in(self._ask_for_login, stop)
        if self.dialect.login_configures_client:
            credentials.install()
        return credentials

    def _ask_for_login(self, stop: threading.Event) -> Login:
        results = [self.run_until_done(handler, stop) for handler in self.activities(Trigger.LOGIN)]
        if not (logins := [result for result in results if result is not None]):
            raise UsageError("No login handler returned credentials. Have one do so, or remove them all.")
        return self.dialect.read_logins(logins)
