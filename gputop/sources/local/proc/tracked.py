"""What /proc says about one PID that the driver lists."""

import contextlib
import functools
import os
import pwd
import time
from typing import Any

from gputop.formatting.text import clean
from gputop.sources.local.proc import procfs
from gputop.sources.local.proc.jobs import job_and_container
from gputop.sources.local.threads import TaskQueue, ThreadGroup

_SHORTEST_CPU_SPAN_S = 0.1


class UserNames:
    """User names by UID. They have their own thread, since a directory server may never answer."""

    def __init__(self, threads: ThreadGroup) -> None:
        self.tasks = TaskQueue(threads, "users")
        self.names: dict[int | None, str] = {}

    def look_up(self, uid: int) -> None:
        """Starts a lookup. Until the answer comes, and for a user with no entry, the name is the number."""
        if uid not in self.names:
            self.names[uid] = str(uid)
            self.tasks.add([functools.partial(self._fetch, uid)])

    def _fetch(self, uid: int) -> None:
        with contextlib.suppress(KeyError, OSError):
            self.names[uid] = clean(pwd.getpwuid(uid).pw_name) or str(uid)


class TrackedProcess:
    """One listed PID. `update` runs on the /proc thread; others read `facts`, which is only ever replaced."""

    def __init__(self, pid: int, users: UserNames, in_namespace: bool, device_files: tuple[str, ...]) -> None:
        self.pid = pid
        self.facts: dict[str, Any] = {}  # fields of Process
        self.uid: int | None = None
        self.noticed_at = self.updated_at = time.monotonic()
        self.queued = True
        self.foreign = False
        self.missing_at: float | None = None  # when we first found no such process, having never seen one
        self.verified = not in_namespace  # it is certain that the driver means this process
        self._users, self._in_namespace, self._device_files = users, in_namespace, device_files
        self._identity: tuple[float, bytes] | None = None
        self._cpu: tuple[float, float] | None = None  # when, and the seconds used by then

    def update(self) -> None:
        stat = procfs.stat(self.pid)
        self.updated_at = time.monotonic()
        if stat is None and not self.facts and not procfs.exists(self.pid):
            self.missing_at = self.missing_at or self.updated_at
        elif stat is None or (stat.ended and self.facts):  # the driver learns of a death a moment late
            self.facts = self.facts | {"cpu_percent": None, "ram_mib": None}
        elif (stat.start_time, stat.name) != self._identity:  # new, reused, or after an exec
            self._identify(stat)
        else:
            self._measure(stat)
        self.queued = False

    def _identify(self, stat: procfs.Stat) -> None:
        leader, uid = procfs.leader_and_uid(self.pid) or (self.pid, None)
        if stat.ended and self._in_namespace:  # its files are closed, so it cannot be verified
            self.missing_at = self.missing_at or self.updated_at
            return
        if stat.kernel or leader != self.pid or not self._may_use_a_gpu():
            self.foreign = True
            return
        self.missing_at = None
        if uid is not None:
            self._users.look_up(uid)
        self.uid, self._cpu = uid, (self.updated_at, stat.cpu_s)
        # Published first, because the next reads block while the process is stuck in the driver.
        name = clean(stat.name)
        self.facts = {"start_time": stat.start_time, "command": name, "ram_mib": stat.ram_mib}
        command = procfs.command(self.pid)
        cgroups = procfs.read(self.pid, "cgroup") or b""
        job, container = job_and_container(cgroups, procfs.environment(self.pid) or {})
        self.facts = self.facts | {"command": command or name, "job": job, "container": container}
        if command:  # it is empty for a moment during an exec
            self._identity = (stat.start_time, stat.name)

    def _may_use_a_gpu(self) -> bool:
        """False for a bystander: in a container the driver may give the host's PIDs.

        Where we hold a GPU device open ourselves, so does every real user of a GPU.
        """
        if not self._in_namespace:
            return True
        has_gpu_open = procfs.has_open(self.pid, self._device_files)
        self.verified = bool(has_gpu_open)
        return has_gpu_open is not False or not procfs.has_open(os.getpid(), self._device_files)

    def _measure(self, stat: procfs.Stat) -> None:
        if self._cpu and (span := self.updated_at - self._cpu[0]) >= _SHORTEST_CPU_SPAN_S:
            percent = round(100 * (stat.cpu_s - self._cpu[1]) / span, 1)
            self._cpu = (self.updated_at, stat.cpu_s)
            usage = {"cpu_percent": percent if percent >= 0 else None, "ram_mib": stat.ram_mib}
            if not usage.items() <= self.facts.items():
                self.facts = self.facts | usage
