"""Processes and jobs in words, for `gputop ps` and the dashboard."""

import itertools
from collections.abc import Sequence

from gputop import states
from gputop.analysis.jobs import Job, Placement, idle_s, stray_contexts, without_python
from gputop.formatting.text import count
from gputop.formatting.units import format_reading, format_time
from gputop.model import Process, Snapshot

_HALTED = {"stopped": "stopped", "disk_sleep": "blocked on I/O", "zombie": "zombie", "ended": "ended"}


def number_ranges(numbers: Sequence[int]) -> str:
    """Sorted numbers as `0-3,6`."""
    runs = (list(run) for _, run in itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]))
    return ",".join(f"{run[0][1]}-{run[-1][1]}" if run[1:] else str(run[0][1]) for run in runs)


def unnamed(process: Process) -> str:
    """What stands for a command that is not known."""
    return "(other PID namespace?)" if process.foreign else "(command unknown)"


def member_name(process: Process, job: Job) -> str:
    """Beneath its job's row, a process shows what that row does not: its own command, or another label."""
    if process.label and process.label != job.first.label:
        return process.label
    return without_python(process.command) if process.command else unnamed(process)


def age_s(process: Process, snapshot: Snapshot) -> float | None:
    started = process.start_time
    return None if started is None else snapshot.time - snapshot.clock_jump_s - started


def halted(process: Process) -> str | None:
    """A word or two for a process that cannot run."""
    return _HALTED.get(process.status or "")


def idle_time(processes: Sequence[Process], now: float) -> str | None:
    """For how long all of these have been idle: `12m`, or `≥12m` if that began before we looked."""
    seconds = idle_s(processes, now)
    if seconds is None:
        return None
    return "≥" * all(process.idle_began_earlier for process in processes) + format_time(seconds)


def loaders(process: Process) -> str | None:
    return f"+{count(int(process.loaders), 'loader')}" if process.loaders else None


def strays(job: Job) -> dict[tuple[int, int], str]:
    """A remark for each stray context, by its GPU's index and its PID."""
    homes = {member[0].process.pid: member[0].gpu.index for member in job.members}
    return {
        (gpu.index, process.pid): f"stray: it works on GPU {homes[process.pid]}"
        for gpu, process in stray_contexts(job)
    }


def strays_of(member: Sequence[Placement], job: Job) -> str | None:
    """The same for one process of a job, in the row that has all its GPUs."""
    pid = member[0].process.pid
    found = [one for one in stray_contexts(job) if one.process.pid == pid] if member[1:] else []
    if not found:
        return None
    mib = format_reading(sum(one.process.memory_mib or 0 for one in found), "MiB")
    return f"stray {mib} on GPU {number_ranges(sorted(one.gpu.index for one in found))}"


def job_trouble(job: Job, now: float) -> str | None:
    """Which ranks are halted, or wait on a stalled GPU, and which are idle meanwhile."""
    homes = [member[0] for member in job.members]
    noun = "rank" if job.first.rank is not None else "process"
    for word in _HALTED.values():
        if found := [home.process for home in homes if halted(home.process) == word]:
            return word if len(found) == len(homes) else f"{_which(found)} {word}"
    waiting = [home for home in homes if home.gpu.state == states.STALLED and not home.process.idle_since]
    if not waiting or job.first.kind == "graphics":
        return None
    if len(waiting) == len(homes):
        return states.STALLED
    text = f"{len(waiting)} of {count(len(homes), noun)} {'wait' if waiting[1:] else 'waits'}"
    idle = [home.process for home in homes if idle_s([home.process], now)]
    return f"{text}; {_which(idle)} {'are' if idle[1:] else 'is'} idle" if idle else text


def _which(processes: Sequence[Process]) -> str:
    ranks = sorted({process.rank for process in processes if process.rank is not None})
    if len(ranks) < len(processes):
        return count(len(processes), "process") if processes[1:] else f"PID {processes[0].pid}"
    return f"rank{'s' * (len(ranks) > 1)} {number_ranges(ranks)}"
