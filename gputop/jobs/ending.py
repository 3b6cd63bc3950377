"""Ends a set of processes, and never a later one that has taken a PID of theirs."""

import contextlib
import signal
import time
from collections.abc import Callable

import psutil

from gputop.sources.local.proc import procfs

_GRACE_S = 10
_DEATH_S = 5


def end_processes(is_meant: Callable[[int], bool | None]) -> list[int]:
    """Sends TERM and then KILL to each process that is meant. Returns the PIDs that survive.

    Each gets its own signal, since a rank may outlive its launcher.
    """

    def find() -> set[psutil.Process]:
        return {one for one in psutil.process_iter() if is_meant(one.pid) and _is_alive(one)}

    processes = find()
    _send(processes, signal.SIGTERM)
    _send(processes, signal.SIGCONT)
    processes = _outlast(processes, _GRACE_S) | find()
    _send(processes, signal.SIGKILL)
    return sorted(process.pid for process in _outlast(processes, _DEATH_S))


def _send(processes: set[psutil.Process], number: int) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.send_signal(number)


def _outlast(processes: set[psutil.Process], seconds: float) -> set[psutil.Process]:
    """Those still alive after `seconds`. `psutil.wait_procs` would reap the command, and lose its status."""
    deadline = time.monotonic() + seconds
    while (processes := set(filter(_is_alive, processes))) and time.monotonic() < deadline:
        time.sleep(0.05)
    return processes


def _is_alive(process: psutil.Process) -> bool:
    stat = procfs.stat(process.pid)
    return stat is not None and not stat.ended and process.is_running()
