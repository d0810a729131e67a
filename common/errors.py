"""The roots of the runtime's own exceptions."""


class OarlockError(Exception):
    """Any error that Oarlock raises on purpose."""


class UsageError(OarlockError):
    """Bad input that waiting cannot cure. The message names the cause and the cure, and is all that the user sees."""
