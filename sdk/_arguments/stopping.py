"""Why a daemon is told to stop."""

import enum


class DaemonStoppingReason(enum.Flag):
    """A daemon's `stopped.reason`: the cause, and the stages that its stopping has reached."""

    DONE = enum.auto()  # it has ended
    FILTERS_MISMATCH = enum.auto()
    RESOURCE_DELETED = enum.auto()
    OPERATOR_PAUSING = enum.auto()  # the object is moving to another process
    OPERATOR_EXITING = enum.auto()
    DAEMON_SIGNALLED = enum.auto()
    DAEMON_CANCELLED = enum.auto()
    DAEMON_ABANDONED = enum.auto()
