"""Which processes belong to a command that we started."""

import os
import time

from gputop.control.users import user_name
from gputop.model import Process
from gputop.sources.local.proc import procfs

# A daemonised worker has lost its place in the tree, but it keeps its environment.
_MARK = "GPUTOP_RUN"
_MOST_REMEMBERED = 4096
_MOST_GENERATIONS = 256


class ProcessFamily:
    """A command's process and all its descendants.

    Create it just before the command, which inherits a mark from it, and then set `root` to the command's
    PID.
    """

    def __init__(self) -> None:
        self.root: int | None = None
        self._mark = f"{os.getpid()}-{time.monotonic_ns()}"
        enclosing = [
            mark for mark in os.environ.get(_MARK, "").split() if not mark.startswith(f"{os.getpid()}-")
        ]
        os.environ[_MARK] = " ".join([*enclosing, self._mark])
        self._own = procfs.stat(os.getpid())
        self._verdicts: dict[int, tuple[float | None, bool]] = {}

    def owns(self, process: Process) -> bool:
        started, verdict = self._verdicts.get(process.pid, (None, None))
        if verdict is not None and process.start_time in (None, started):
            return verdict
        if self.root is None or process.foreign:
            return False
        if len(self._verdicts) > _MOST_REMEMBERED:
            self._verdicts.clear()
        verdict = self.includes(process.pid)
        if verdict is None:
            verdict = self._probably_included(process)
        self._verdicts[process.pid] = process.start_time, verdict
        return verdict

    def includes(self, pid: int) -> bool | None:
        """Whether the process with this PID is one of them, or None if it has gone."""
        stat = procfs.stat(pid)
        if pid == self.root:
            return True
        if stat is None:
            return False if procfs.exists(pid) else None
        if self._is_older(stat.start_time):
            return False
        for _ in range(_MOST_GENERATIONS):
            if stat.parent == self.root:
                return True
            stat = procfs.stat(stat.parent)
            if stat is None or self._is_older(stat.start_time):
                break
        return self._mark.encode() in (procfs.environment(pid) or {}).get(_MARK.encode(), b"").split()

    def _probably_included(self, process: Process) -> bool:
        """A guess, from its age and owner, for a process that ended before we saw its parents."""
        if process.start_time is None or self._is_older(process.start_time):
            return False
        return process.user in (None, str(os.getuid())) or process.user == user_name(os.getuid())

    def _is_older(self, start_time: float) -> bool:
        return self._own is not None and start_time < self._own.start_time
