"""The errors that gputop expects. Each message names the cause and the next step."""


class GputopError(Exception):
    """Something that gputop was asked to do could not be done."""

    _exit_status = 1


class UsageError(GputopError, ValueError):
    """A flag or an argument makes no sense."""

    _exit_status = 2


class NoGpuError(GputopError):
    """There is no working driver, or it sees no GPU."""

    _exit_status = 3


class GputopWarning(UserWarning):
    """gputop goes on, but on an assumption that the user should check."""
