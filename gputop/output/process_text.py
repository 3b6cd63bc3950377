"""Processes and jobs in words, for `gputop ps` and the dashboard."""

import re
from collections.abc import Sequence

from gputop import states
from gputop.analysis.diagnosis import diagnose
from gputop.analysis.jobs import Job, Placement, idle_s, stray_contexts, without_python
from gputop.formatting.jobs import job_text
from gputop.formatting.text import count, number_ranges
from gputop.formatting.units import format_reading, format_time
from gputop.model import GROUP, Process, Snapshot

_HALTED = {"stopped": "stopped", "disk_sleep": "blocked on disk", "zombie": "zombie", "ended": "ended"}
_WORKER_CODE = re.compile(r" -c .*from multiprocessing\.")  # the same for every program


def unnamed(process: Process) -> str:
    """What stands for a command that is not known."""
    if process.kind == GROUP:
        return f"(all of {job_text(process) or 'this user'})"
    return "(other PID namespace?)" if process.foreign else "(command unknown)"


def member_name(process: Process, job: Job) -> str:
    """Beneath its job's row, a process shows what that row does not: its own command, or another label."""
    if process.label and process.label != job.first.label:
        return process.label
    if process.label and _WORKER_CODE.search(process.command or ""):
        return f"{process.label} worker"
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
    at_least = "≥" if all(process.idle_began_earlier for process in processes) else ""
    return at_least + format_time(seconds)


def loaders(process: Process) -> str | None:
    return f"+{count(int(process.loaders), 'loader')}" if process.loaders else None


def strays(job: Job) -> dict[tuple[int, int], str]:
    """A remark for each stray context, by its GPU's index and its PID."""
    own_gpus = {member.process.pid: member.gpu.index for member in job.members}
    return {
        (gpu.index, process.pid): f"stray from GPU {own_gpus[process.pid]}"
        for gpu, process in stray_contexts(job)
    }


def strays_of(placements: Sequence[Placement], job: Job) -> str | None:
    """The same for one process of a job, in the row that has all its GPUs."""
    pid = placements[0].process.pid
    found = [one for one in stray_contexts(job) if one.process.pid == pid] if len(placements) > 1 else []
    if not found:
        return None
    mib = format_reading(sum(one.process.memory_mib or 0 for one in found), "MiB")
    return f"stray on GPU {number_ranges(sorted(one.gpu.index for one in found))}: {mib}"


def job_trouble(job: Job, snapshot: Snapshot, room: int | None = None) -> str | None:
    """In fewer words, if it would not fit in `room` cells."""
    diagnosis = diagnose(job, snapshot.gpus)
    if not diagnosis.is_trouble:
        return None
    is_too_long = room is not None and len(diagnosis.text) > room
    return (is_too_long and diagnosis.brief) or diagnosis.text


def others_wait(process: Process, snapshot: Snapshot) -> bool:
    """Whether another process of its job spins on a stalled GPU."""
    return process.job_key is not None and any(
        other.job_key == process.job_key and other.pid != process.pid and not other.idle_since
        for gpu in snapshot.gpus
        if gpu.state == states.STALLED
        for other in gpu.processes
    )
