"""Who holds a GPU, in which job, and how much of its memory."""

from collections.abc import Iterable
from typing import NamedTuple

from gputop import states
from gputop.analysis.availability import is_job
from gputop.analysis.jobs import total
from gputop.analysis.thresholds import DESKTOP_MIB
from gputop.model import GROUP, Gpu, Process

_IN_USE = states.WORKING | {states.STALLED, states.PARKED}


def is_holder(process: Process) -> bool:
    """Whether it counts as using the GPU. A desktop does not, nor does the MPS server."""
    return is_job(process) or (process.memory_mib or 0) > DESKTOP_MIB


def is_held_unseen(gpu: Gpu) -> bool:
    """For a GPU with no holder in its list: whether it may have one all the same."""
    if not gpu.processes_listed:
        return gpu.state not in (states.FREE, states.ALLOCATED, states.UNUSABLE, states.ASLEEP)
    return gpu.state in _IN_USE and not gpu.processes and (gpu.memory_used_mib or 0) > DESKTOP_MIB


class UserTotal(NamedTuple):
    """The GPU memory that one user holds."""

    user: str | None  # None gathers the processes whose owner is unknown
    memory_mib: float | None  # None if the memory of any of them is unknown


def totals_by_user(gpus: Iterable[Gpu]) -> list[UserTotal]:
    """Each user's memory over these GPUs, largest first."""
    held: dict[str | None, list[float | None]] = {}
    for gpu in gpus:
        for process in gpu.processes:
            held.setdefault(process.user, []).append(process.memory_mib)
    totals = (UserTotal(user, total(sizes)) for user, sizes in held.items())
    return sorted(totals, key=lambda one: (-(one.memory_mib or 0), one.user or ""))


def slurm_id(process: Process) -> str | None:
    """What squeue shows. A recording of the first release has only the job's number."""
    if process.job and process.job.startswith("slurm:"):
        return process.slurm_id or process.job.removeprefix("slurm:")
    return None


def job_id(process: Process) -> str | None:
    """The name of its job, as `--job` takes it."""
    return slurm_id(process) or process.job or (None if process.kind == GROUP else f"pid:{process.pid}")
