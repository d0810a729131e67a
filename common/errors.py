"""The roots of the runtime's own exceptions."""


class OarlockError(Exception):
    """Any error that Oarlock raises on purpose."""


class UsageError(OarlockError):
    """Bad input that waiting cannot cure. The message names the cause and the cure, and is all that the user sees."""


def missing_extra(need: str) -> UsageError:
    return UsageError(f"{need} needs Oarlock's `sandbox` extra: run `pip install '.[sandbox]'` in Oarlock's checkout.")
