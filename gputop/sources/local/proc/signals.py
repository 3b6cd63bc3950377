"""Signals a process, after making sure that it is the one that was listed."""

import contextlib
import errno
import os
import signal

from gputop.errors import GputopError
from gputop.model import Process
from gputop.sources.local.proc import procfs

_NO_PIDFD = (errno.ENOSYS, errno.EPERM)  # before Linux 5.3, or under an old seccomp profile


def send_signal(process: Process, number: int) -> None:
    require_same_process(process)
    try:
        with contextlib.ExitStack() as stack:
            descriptor = _pin(process.pid)
            if descriptor is not None:
                stack.callback(os.close, descriptor)
            # Checked after pinning: if the PID is still this process's, so is the descriptor.
            require_same_process(process)
            if descriptor is None:
                os.kill(process.pid, number)
            else:
                signal.pidfd_send_signal(descriptor, number)
    except ProcessLookupError:
        raise GputopError(f"process {process.pid} has ended.") from None
    except PermissionError:
        owner = process.user or "its owner"
        raise GputopError(
            f"no permission to signal process {process.pid}. Ask {owner}, or use sudo."
        ) from None
    except OSError as error:
        raise GputopError(f"cannot signal process {process.pid}: {error.strerror}.") from None


def _pin(pid: int) -> int | None:
    try:
        return os.pidfd_open(pid) if hasattr(os, "pidfd_open") else None
    except OSError as error:
        if error.errno in _NO_PIDFD:
            return None
        raise


def require_same_process(process: Process) -> None:
    """Raises GputopError unless the PID still belongs to the living process that was listed."""
    pid = process.pid
    if process.foreign:
        raise GputopError(
            f"PID {pid} may belong to another PID namespace. Run gputop on the host to reach it."
        )
    if process.start_time is None:
        raise GputopError(f"process {pid} is hidden from us, or has ended. Try as its owner, or as root.")
    if not procfs.stat_if_alive(pid, process.start_time):
        raise GputopError(f"process {pid} has ended.")
