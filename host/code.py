"""The operator's code, as the command line names it."""

from dataclasses import dataclass
from typing import Any

import oarlock.kopf
from oarlock._declaring.handlers import Trigger
from oarlock._declaring.registry import Registry
from oarlock.common.errors import UsageError
from oarlock.common.kube.credentials import Credentials
from oarlock.host import libraries as _libraries
from oarlock.web.admission.service import WebhookFlags
from oarlock.workers.program.dialect import Dialect
from oarlock.workers.program.loading import check_files, load


@dataclass(frozen=True)
class Code:
    """The operator's code, as the command line names it."""

    files: tuple[str, ...]
    modules: tuple[str, ...]
    kopf_flags: Any
    webhook: WebhookFlags | None = None  # None under a command that serves no admission

    @classmethod
    def from_flags(cls, values: dict[str, Any]) -> "Code":
        if not values["files"] and not values["modules"]:
            raise UsageError("No handlers were given. Name a Python file, or a module with -m.")
        check_files(values["files"])
        return cls(values["files"], values["modules"], values["kopf_flags"], values.get("webhook"))

    def load(self) -> tuple[Registry, Dialect, Credentials | None]:
        """Import it, in a child only: what it opens at import must not be shared between processes."""
        credentials, lack = None, None
        try:
            credentials = Credentials.load()
            credentials.install(lazily=True)
        except UsageError as error:
            credentials, lack = None, error
        oarlock.kopf.install()
        try:
            with _libraries.completing():
                registry = load(self.files, self.modules)
        except UsageError as error:
            # The code may have failed for want of credentials.
            raise UsageError(f"{error}\nAlso: {lack}" if lack else str(error)) from None
        if lack and not registry.of(Trigger.LOGIN):
            raise lack
        return registry, oarlock.kopf.dialect(self.kopf_flags), credentials
