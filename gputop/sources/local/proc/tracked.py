"""What /proc says about one PID that the driver lists."""

import contextlib
import functools
import os
import pwd
import time
from typing import Any, NamedTuple

from gputop.formatting.text import clean
from gputop.sources.local.proc import procfs
from gputop.sources.local.proc.children import ProcessTree, TreeMeter
from gputop.sources.local.proc.grouping import JobEvidence, job_evidence
from gputop.sources.local.proc.identity import describe
from gputop.sources.local.proc.nodes import ProcessNodes
from gputop.sources.local.threads import TaskQueue, ThreadGroup

_SHORTEST_CPU_SPAN_S = 0.1
_NO_USAGE = dict.fromkeys(("cpu_percent", "tree_cpu_percent", "ram_mib", "loaders"))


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


class ProcReaders(NamedTuple):
    """What all the tracked processes of one source share."""

    users: UserNames
    nodes: ProcessNodes
    tree: ProcessTree
    in_namespace: bool
    device_files: tuple[str, ...]


class _CpuReading(NamedTuple):
    """The CPU seconds that a process had used at one moment."""

    at: float
    used_s: float


class TrackedProcess:
    """One listed PID. `update` runs on the /proc thread; others read `facts`, which is only ever replaced."""

    def __init__(self, pid: int, readers: ProcReaders) -> None:
        self.pid = pid
        self.facts: dict[str, Any] = {}  # fields of Process
        self.evidence: JobEvidence | None = None
        self.uid: int | None = None
        self.noticed_at = self.updated_at = time.monotonic()
        self.queued = True
        self.foreign = False
        self.missing_at: float | None = None  # when we first found no such process, having never seen one
        self.verified = not readers.in_namespace  # it is certain that the driver means this process
        self.children = TreeMeter()
        self.measured = False  # its CPU use is known, or cannot be
        self._readers = readers
        self._identity: tuple[float, bytes] | None = None
        self._cpu: _CpuReading | None = None
        self._times_gone = 0

    def update(self) -> None:
        stat = procfs.stat(self.pid)
        self.updated_at = time.monotonic()
        if stat is None:
            self._note_absence()
        elif stat.ended and self._identity:  # the driver learns of a death a moment late
            self.measured = True
            self._set(_NO_USAGE | {"status": stat.status})
        elif (stat.start_time, stat.name) != self._identity:  # new, reused, renamed, or after an exec
            self._identify(stat)
        else:
            self._measure(stat)
        self.queued = False

    def _set(self, facts: dict[str, Any]) -> None:
        if not facts.items() <= self.facts.items():
            self.facts = self.facts | facts

    def _note_absence(self) -> None:
        self.measured = bool(self.facts)
        if procfs.exists(self.pid):  # hidepid keeps it from us
            self._set(_NO_USAGE | {"status": None})
        elif "start_time" in self.facts or (self.verified and procfs.was_ever_given_out(self.pid)):
            self._times_gone += 1
            self._set(_NO_USAGE | {"status": "ended"})
        else:
            self.missing_at = self.missing_at or self.updated_at

    def _identify(self, stat: procfs.Stat) -> None:
        readers = self._readers
        if self._times_gone > 1 and not procfs.has_open(self.pid, readers.device_files):
            return  # the driver still lists the process that ended, and a bystander has been given its PID
        leader, uid = procfs.leader_and_uid(self.pid) or (self.pid, None)
        if stat.ended and readers.in_namespace:  # its files are closed, so it cannot be verified
            self.missing_at = self.missing_at or self.updated_at
            return
        if stat.kernel or leader != self.pid or not self._may_use_a_gpu():
            self.foreign = True
            return
        self.missing_at, self._times_gone = None, 0
        if uid is not None:
            readers.users.look_up(uid)
        self.uid = uid
        if self.facts.get("start_time") != stat.start_time:
            # Published first, because the next reads block while the process is stuck in the driver.
            self.evidence, self.children = None, TreeMeter(stat)
            self._cpu = _CpuReading(self.updated_at, stat.cpu_s)
            self.measured = False
            self.facts = {"start_time": stat.start_time, "command": clean(stat.name)}
        self._set({"ram_mib": stat.ram_mib, "status": stat.status, "parent_pid": stat.parent})
        node = readers.nodes.read(self.pid, stat, uid)
        self.evidence = job_evidence(node)
        self._set(describe(node))
        if node.command or stat.ended:  # it is empty for a moment during an exec
            self._identity = (stat.start_time, stat.name)

    def _may_use_a_gpu(self) -> bool:
        """False for a bystander: in a container the driver may give the host's PIDs.

        Where we hold a GPU device open ourselves, so does every real user of a GPU.
        """
        if not self._readers.in_namespace:
            return True
        has_gpu_open = procfs.has_open(self.pid, self._readers.device_files)
        self.verified = bool(has_gpu_open)
        return has_gpu_open is not False or not procfs.has_open(os.getpid(), self._readers.device_files)

    def _measure(self, stat: procfs.Stat) -> None:
        facts: dict[str, Any] = {"status": stat.status, "parent_pid": stat.parent}
        if self._cpu and (span := self.updated_at - self._cpu.at) >= _SHORTEST_CPU_SPAN_S:
            percent = round(100 * (stat.cpu_s - self._cpu.used_s) / span, 1)
            self._cpu = _CpuReading(self.updated_at, stat.cpu_s)
            children_s, loaders = self.children.measure(self.pid, stat, self._readers.tree, span)
            known = percent >= 0 and children_s is not None
            self.measured = known or "cpu_percent" in self.facts  # children may need a second look
            facts |= {
                "cpu_percent": percent if percent >= 0 else None,
                "tree_cpu_percent": round(percent + 100 * (children_s or 0) / span, 1) if known else None,
                "ram_mib": stat.ram_mib,
                "loaders": loaders,
            }
        self._set(facts)
