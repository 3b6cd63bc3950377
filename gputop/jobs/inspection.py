"""Looks inside a running job on this host, and gives its account. The job is never paused or signalled."""

import os
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from gputop.analysis.account import (
    Account,
    Observation,
    explain,
    job_of,
    needs_a_longer_look,
    observe_readings,
)
from gputop.analysis.diagnosis import Worker, absent_ranks, main_processes
from gputop.analysis.jobs import jobs, process_name
from gputop.analysis.stacks import Stack
from gputop.errors import GputopError
from gputop.formatting.secrets import mask
from gputop.jobs.frames import FrameReader
from gputop.jobs.obstacles import find_obstacle, may_be_python
from gputop.jobs.py_spy import SPARE_S, PySpy
from gputop.model import Gpu, Process, changed
from gputop.sources.local.proc import procfs
from gputop.sources.local.proc.identity import JobMember, job_members
from gputop.sources.local.proc.programs import Role

SHORT_LOOK_S = 1  # finds where a stuck job is. py-spy takes whole seconds
LONG_LOOK_S = 4  # more, for a job that moves
_LEAST_RATE, _MOST_RATE = 25, 100  # samples a second. They put a share within about 9 and 5 points
_READS_A_SECOND = 700  # of all a job's processes together, which bounds what py-spy costs
_SPARE_S = SPARE_S + 3  # for reading /proc and source files, too
_TICK_S = 0.1


class Inspection:
    """One look at the job of a process, on a thread that starts at once.

    `gpus` are those of an analysed snapshot, or none on a host without any. `briefly` takes one sample
    of a second, even of a job that moves.
    """

    def __init__(self, pid: int, gpus: Sequence[Gpu], spy: PySpy, *, briefly: bool = False) -> None:
        self._briefly = briefly
        self._pid, self._gpus, self._spy = pid, gpus, spy
        self._frames = FrameReader()
        self._stop = threading.Event()
        self._began = time.monotonic()
        self._deadline = self._began + SHORT_LOOK_S + _SPARE_S
        self._error: Exception | None = None
        # What is known so far, which is the answer if the thread hangs.
        self._account = explain(observe_readings(job, gpus)) if (job := job_of(pid, gpus)) else None
        self._thread = threading.Thread(target=self._run, name="gputop-why", daemon=True)
        self._thread.start()

    def result(self, on_progress: Callable[[float], None] = lambda _: None) -> Account:
        """Waits until the look is over or overdue. `on_progress` is told, often, what share of it is done."""
        try:
            while self._thread.is_alive() and time.monotonic() < self._deadline:
                on_progress(min((time.monotonic() - self._began) / (SHORT_LOOK_S + LONG_LOOK_S), 1))
                self._thread.join(_TICK_S)
        finally:
            self.cancel()
        if self._error:
            raise self._error
        if not self._thread.is_alive() and self._account:
            return self._account
        late = "looking inside took too long. The job, or a file system that it uses, may hang in the kernel."
        if self._account is None:
            raise GputopError(late)
        return self._account.with_obstacle(late)

    def cancel(self) -> None:
        """Ends the sampling early. It may be called from any thread."""
        self._stop.set()

    def _run(self) -> None:
        try:
            self._look()
        except Exception as error:  # `result` raises it
            self._error = error

    def _look(self) -> None:
        placed = {member.process.pid: member for job in jobs(self._gpus) for member in job.members}
        listed = placed[self._pid].process if self._pid in placed else None
        members = _members(self._pid, listed, [pid for pid, one in placed.items() if not one.process.foreign])
        if not members:
            self._give_up(listed)
            return
        on_gpus = {pid: Worker(one.process, one.gpu) for pid, one in placed.items() if pid in members}
        meter, samples = _CpuMeter(members), dict[int, list[Stack]]()
        self._account = self._account or explain(_observe(members, on_gpus, meter, samples, self._pid))
        for seconds in (SHORT_LOOK_S, LONG_LOOK_S):
            began = time.monotonic()
            self._deadline = began + seconds + _SPARE_S
            complaint = self._sample(members, on_gpus, seconds, samples)
            self._stop.wait(SHORT_LOOK_S - (time.monotonic() - began))  # CPU use needs a span too
            seen = _observe(members, on_gpus, meter, samples, self._pid)
            unread = [members[w.process.pid] for w in seen.workers if not seen.has_stacks(w)]
            obstacle = find_obstacle(unread, self._spy, complaint)
            self._account = explain(replace(seen, obstacle=obstacle, seconds=round(meter.span_s, 1)))
            if self._stop.is_set() or self._briefly or not needs_a_longer_look(self._account):
                return

    def _sample(
        self,
        members: dict[int, JobMember],
        on_gpus: dict[int, Worker],
        seconds: int,
        samples: dict[int, list[Stack]],
    ) -> str | None:
        """Adds to `samples`, and returns py-spy's complaint, if any."""
        wanted = {
            pid for pid, one in members.items() if pid in on_gpus or pid == self._pid or may_be_python(one)
        }
        if self._spy.program is None:
            return None
        affordable = min(max(_READS_A_SECOND // len(members), _LEAST_RATE), _MOST_RATE)
        rate = affordable if seconds == LONG_LOOK_S else _LEAST_RATE
        result = self._spy.record(_roots(wanted, members), seconds, rate, self._stop)
        for pid, stacks in result.samples.items():
            if pid in members:
                samples.setdefault(pid, []).extend(
                    self._frames.stack(s, members[pid].process) for s in stacks
                )
        return result.complaint

    def _give_up(self, listed: Process | None) -> None:
        if listed and listed.foreign:
            problem = f"PID {self._pid} is outside this container. Run gputop on the host."
        elif listed is None and procfs.stat(self._pid) is None and procfs.exists(self._pid):
            problem = f"PID {self._pid} is hidden from you. Ask its owner, or run gputop as root."
        elif listed:
            problem = f"PID {self._pid} has ended, or is hidden from you. `gputop ps` lists what runs now."
        else:
            problem = f"no process has the PID {self._pid}. `gputop ps` lists those on the GPUs."
        if self._account is None:
            raise GputopError(problem)
        self._account = self._account.with_obstacle(problem)


def _members(pid: int, listed: Process | None, on_gpus: Sequence[int]) -> dict[int, JobMember]:
    """The processes of the job, by PID. Empty if the PID is no longer that of the process that was listed."""
    if listed and listed.foreign:
        return {}
    members = {one.process.pid: one for one in job_members(pid, on_gpus) if one.process.pid != os.getpid()}
    if pid not in members or (listed and listed.start_time not in (None, members[pid].process.start_time)):
        return {}
    return members


def _roots(wanted: set[int], members: dict[int, JobMember]) -> list[int]:
    """Those of `wanted` that are beneath none of the others."""

    def is_beneath(pid: int) -> bool:
        parent = members[pid].process.parent_pid
        return parent in wanted or (parent in members and is_beneath(parent or 0))

    return [pid for pid in sorted(wanted) if not is_beneath(pid)]


class _CpuMeter:
    """The status and CPU use of a job's processes, since this was made."""

    def __init__(self, members: dict[int, JobMember]) -> None:
        self._began = time.monotonic()
        self._before = {pid: procfs.stat(pid) for pid in members}
        self._wait_counts = {pid: procfs.wait_count(pid) for pid in members}

    @property
    def span_s(self) -> float:
        return time.monotonic() - self._began

    def woken(self) -> frozenset[int]:
        """The PIDs whose main thread has woken from a wait."""
        return frozenset(pid for pid, count in self._wait_counts.items() if procfs.wait_count(pid) != count)

    def read(self, process: Process) -> Process:
        before, now = self._before[process.pid], procfs.stat_if_alive(process.pid, process.start_time)
        if before is None or now is None:
            return changed(process, status="ended")
        percent = 100 * (now.cpu_s - before.cpu_s) / self.span_s if self.span_s > SHORT_LOOK_S / 2 else None
        return changed(process, status=now.status, cpu_percent=percent)


def _observe(
    members: dict[int, JobMember],
    on_gpus: dict[int, Worker],
    meter: _CpuMeter,
    samples: dict[int, list[Stack]],
    asked: int,
) -> Observation:
    now = {pid: meter.read(member.process) for pid, member in members.items()}
    loaders = [now[pid] for pid, member in members.items() if member.role is Role.LOADER]
    workers = []
    for main in _main_processes(members, on_gpus, samples, asked):
        listed, gpu = on_gpus.get(main.pid) or Worker(main)
        process, own = now[main.pid], [one for one in loaders if one.parent_pid == main.pid]
        tree = sum(one.cpu_percent or 0 for one in (process, *own))
        figures = {"sm_percent": listed.sm_percent, "loaders": len(own), "tree_cpu_percent": tree}
        workers.append(Worker(changed(process, **figures), gpu))
    first = workers[0].process
    name = process_name(first)
    return Observation(
        first.job_key or str(first.pid),
        name and mask(name),
        tuple(members),
        tuple(workers),
        absent_ranks([worker.process for worker in workers]),
        tuple(loaders),
        {pid: tuple(stacks) for pid, stacks in samples.items()},
        woken=meter.woken(),
    )


def _main_processes(
    members: dict[int, JobMember], on_gpus: dict[int, Worker], samples: dict[int, list[Stack]], asked: int
) -> list[Process]:
    """The ranks, or else the processes on GPUs, or else the outermost Python programs."""
    programs = {
        pid: member.process
        for pid, member in members.items()
        if member.role not in (Role.LAUNCHER, Role.LOADER)
        and (pid in on_gpus or pid in samples or may_be_python(member))
    }
    if any(process.rank is not None for process in programs.values()):
        return sorted(main_processes(programs.values()), key=lambda process: process.rank or 0)
    listed = [process for pid, process in programs.items() if pid in on_gpus]
    return listed or [programs[pid] for pid in _roots(set(programs), members)] or [members[asked].process]
