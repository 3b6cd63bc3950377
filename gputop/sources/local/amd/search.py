"""Finds the processes that have a card open. No driver lists them, so /proc has to be searched."""

import contextlib
import functools
import math
import os
import time
from collections import deque
from typing import NamedTuple

from gputop.sources.local.amd.fdinfo import DrmClient, parse_client
from gputop.sources.local.proc import procfs
from gputop.sources.local.threads import TaskQueue, ThreadGroup

_FIRST_WAIT_S, _WAIT_S = 2, 0.2
_SHORTEST_PAUSE_S = 0.09
_YOUNG_S = 32  # a program takes a while to open the GPU, so it is searched again each time its age doubles
_OLD_FILES_PER_S = 500  # how fast the others are searched in turn. Each file costs a few microseconds
_COST_OF_A_PROCESS = 5  # in files
_BROKERS = (b"systemd-logind", b"elogind", b"seatd")


class DrmUser(NamedTuple):
    """A process that has DRM files open."""

    is_broker: bool  # it opens cards for display servers, and keeps a copy of each file
    start_time: float
    descriptors: list[str]
    clients: list[DrmClient]


class ProcessSearch:
    """The search for DRM users, which keeps `users` fresh at a bounded cost. Its thread may block."""

    def __init__(self, threads: ThreadGroup) -> None:
        self.users: dict[int, DrmUser] = {}
        self._tasks = TaskQueue(threads, "DRM files")
        self._costs: dict[int, int] = {}  # of every PID that we know
        self._young: dict[int, tuple[float, float]] = {}  # when it was first seen, and when it is next due
        self._turns: deque[int] = deque()
        self._queued: set[int] = set()
        self._unsearched: set[int] = set()
        self._hidden: set[int] = set()
        # A host's init uses no GPU, but stores other programs' files. A container's may be the job.
        self._skipped = set() if procfs.in_pid_namespace() else {1}
        self._latest_pid: bytes | None = None
        self._updated_at = -math.inf
        self._allowance = 0.0

    def is_complete(self) -> bool:
        """False while any process is hidden from us, or the first search goes on. hidepid hides PID 1 too."""
        return 1 in self._costs and not (self._hidden or self._unsearched)

    def update(self) -> None:
        now, is_first = time.monotonic(), not self._costs
        if now - self._updated_at < _SHORTEST_PAUSE_S:
            return
        self._allowance = min(self._allowance + min(now - self._updated_at, 10) * _OLD_FILES_PER_S, 5000)
        self._updated_at = now
        new = self._new_pids()
        if is_first:
            self._unsearched |= new - self._skipped
        else:
            self._young |= dict.fromkeys(new, (now, now + 0.5))
        due = {*new, *self._due_young(now), *self._due_old()} - self._queued - self._skipped
        known = set(self.users) - due - self._queued
        self._queued |= due | known
        self._tasks.add([functools.partial(self._update, pid, pid in due) for pid in (*known, *due)])
        self._tasks.finish(now + (_FIRST_WAIT_S if is_first else _WAIT_S))

    def _new_pids(self) -> set[int]:
        latest = procfs.latest_pid()
        if latest and latest == self._latest_pid:
            return set()
        self._latest_pid, pids = latest, procfs.pids()
        for pid in self._costs.copy().keys() - pids:
            self._costs.pop(pid)
            self._hidden.discard(pid)
        new = pids - self._costs.keys()
        self._costs |= dict.fromkeys(new, _COST_OF_A_PROCESS)
        return new

    def _due_young(self, now: float) -> list[int]:
        due = [pid for pid, (_, due_at) in self._young.items() if due_at <= now]
        for pid in due:
            seen_at, _ = self._young.pop(pid)
            if now - seen_at < _YOUNG_S and pid in self._costs:
                self._young[pid] = seen_at, now + (now - seen_at)
        return due

    def _due_old(self) -> list[int]:
        if not self._turns:
            self._turns.extend(list(self._costs))
        due = []
        while self._turns and self._allowance > 0:
            due.append(pid := self._turns.popleft())
            self._allowance -= self._costs.get(pid, 0)
        return due

    def _update(self, pid: int, search: bool) -> None:
        """On the thread. Reads a process's clients, having looked for its files if `search`."""
        known = self.users.get(pid)
        descriptors = self._find_descriptors(pid) if search or not known else known.descriptors
        self._unsearched.discard(pid)
        texts = (procfs.read(pid, f"fdinfo/{descriptor}") or b"" for descriptor in descriptors)
        clients = list(filter(None, map(parse_client, texts)))
        if clients and (stat := procfs.stat(pid)):
            self.users[pid] = DrmUser(stat.name in _BROKERS, stat.start_time, descriptors, clients)
        else:
            self.users.pop(pid, None)
        self._queued.discard(pid)

    def _find_descriptors(self, pid: int) -> list[str]:
        folder, found = f"/proc/{pid}/fd", []
        try:
            names = os.listdir(folder)
            if pid in self._costs:
                self._costs[pid] = _COST_OF_A_PROCESS + len(names)
            for name in names:
                with contextlib.suppress(FileNotFoundError):
                    if os.readlink(f"{folder}/{name}").startswith("/dev/dri/"):
                        found.append(name)
        except PermissionError:
            self._hidden.add(pid)
            return []
        except OSError:  # it has ended
            pass
        self._hidden.discard(pid)
        return found
