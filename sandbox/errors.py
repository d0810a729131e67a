"""What can go wrong in the sandbox."""

from oarlock.common.errors import UsageError


class StartError(UsageError):
    """A server did not come up. The message ends with its log."""


class PortTakenError(StartError):
    """Another process took a server's port before the server could."""


def missing_extra(need: str) -> UsageError:
    return UsageError(f"{need} needs Oarlock's `sandbox` extra: run `pip install '.[sandbox]'` in Oarlock's checkout.")
