"""The operator's code, as the command line names it."""

import codecs
import importlib
import ssl
from dataclasses import dataclass
from typing import Any

import oarlock.kopf
from oarlock._declaring.handlers import Trigger
from oarlock._declaring.registry import Registry
from oarlock.common.errors import UsageError
from oarlock.common.kube.credentials import Credentials
from oarlock.web.admission.service import WebhookFlags
from oarlock.workers.program.dialect import Dialect
from oarlock.workers.program.loading import check_files, load


@dataclass(frozen=True)
class Code:
    """The files and modules that declare the handlers, and the flags that say how to run them."""

    files: tuple[str, ...]
    modules: tuple[str, ...]
    kopf_flags: Any
    webhook: WebhookFlags | None = None  # None under a command that serves no admission

    @classmethod
    def from_flags(cls, values: dict[str, Any]) -> "Code":
        """Check the flags, and load the libraries that the code's processes will share. Call it before any fork."""
        if not values["files"] and not values["modules"]:
            raise UsageError("No handlers were given. Name a Python file, or a module with -m.")
        check_files(values["files"])
        _load_libraries()
        return cls(values["files"], values["modules"], values["kopf_flags"], values.get("webhook"))

    def load(self) -> tuple[Registry, Dialect, Credentials | None]:
        """Import the code. Never in a supervisor, whose children would share the connections that the import opens."""
        credentials, no_credentials = None, None
        try:
            credentials = Credentials.load()
            credentials.install()
        except UsageError as error:
            credentials, no_credentials = None, error
        oarlock.kopf.install()
        try:
            registry = load(self.files, self.modules)
        except UsageError as error:
            # The code may have failed for want of credentials.
            raise UsageError(f"{error}\nAlso: {no_credentials}" if no_credentials else str(error)) from None
        if no_credentials and not registry.of(Trigger.LOGIN):
            raise no_credentials
        return registry, oarlock.kopf.dialect(self.kopf_flags), credentials


def _load_libraries() -> None:
    """Forked processes then share one copy, and no RQ job pays for loading them."""
    importlib.import_module("kubernetes")  # two handlers' threads that raced to import it could both fail
    codecs.lookup("idna")  # for host names
    ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # OpenSSL builds its tables for the first context
