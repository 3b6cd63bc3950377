"""Who holds a GPU and how much of its memory, and which processes a job's ID names."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gputop import states
from gputop.analysis.availability import is_job
from gputop.analysis.thresholds import DESKTOP_MIB
from gputop.errors import UsageError
from gputop.formatting.text import clean
from gputop.model import GROUP, Event, Gpu, Process, Snapshot, changed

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
    held: dict[str | None, float | None] = {}
    for gpu in gpus:
        for process in gpu.processes:
            so_far, mib = held.get(process.user, 0), process.memory_mib
            held[process.user] = None if so_far is None or mib is None else so_far + mib
    totals = map(UserTotal._make, held.items())
    return sorted(totals, key=lambda total: (-(total.memory_mib or 0), total.user or ""))


def slurm_id(process: Process) -> str | None:
    """What squeue shows. A recording of the first release has only the job's number."""
    if process.job and process.job.startswith("slurm:"):
        return process.slurm_id or process.job.removeprefix("slurm:")
    return None


def job_id(process: Process) -> str | None:
    """The name of its job, as `--job` takes it."""
    return slurm_id(process) or process.job or (None if process.kind == GROUP else f"pid:{process.pid}")


class JobChoice:
    """The job that `--job ID` names. The ID of a Slurm array names all of its tasks.

    A host may come first, as in `node1 pid:41`, since a PID means something else on each.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._host, _, self.wanted = name.strip().rpartition(" ")
        self._keys: set[str] = {self.wanted}  # a `job_key` takes in the other ranks of a process

    def has_slurm_id(self, found: str | None) -> bool:
        return found is not None and self.wanted.removeprefix("slurm:") in (found, found.partition("_")[0])

    def has(self, process: Process) -> bool:
        if self.wanted in (process.job, f"pid:{process.pid}", job_id(process)):
            if process.job_key:
                self._keys.add(process.job_key)
            return True
        is_numbered = process.job == f"slurm:{self.wanted}"
        return is_numbered or process.job_key in self._keys or self.has_slurm_id(slurm_id(process))

    def narrow(self, snapshots: Iterable[Snapshot]) -> Iterator[Snapshot]:
        """Only the GPUs that the job holds, while it holds them. Raises at the end if it held none."""
        held: dict[str, dict[int, Gpu]] = {}
        for snapshot in snapshots:
            if self._host not in ("", snapshot.host):
                continue
            before = held.get(snapshot.host, {})
            now = {gpu.index: gpu for gpu in snapshot.gpus if self._holds(gpu)}
            if now:  # a GPU that cannot be read is still the job's while the job runs on
                now |= {g.index: g for g in snapshot.gpus if g.index in before and g.error is not None}
            if not (now or before):
                continue
            held[snapshot.host] = now
            gpus = tuple(
                gpu if gpu.index in now else _closing(gpu, before[gpu.index])
                for gpu in snapshot.gpus
                if gpu.index in now or gpu.index in before
            )
            yield changed(snapshot, gpus=gpus, events=_events_of(snapshot.events, gpus))
        if not held:
            raise UsageError(f"no job {clean(self._name, 100)} held a GPU here. `--by job` lists the jobs.")

    def _holds(self, gpu: Gpu) -> bool:
        is_given = gpu.allocation is not None and self.has_slurm_id(gpu.allocation.job)
        return any(map(self.has, gpu.processes)) or is_given


def _closing(gpu: Gpu, before: Gpu) -> Gpu:
    """The first sample after the job. It ends the job's last interval, and says nothing else."""
    state = gpu.state if gpu.error else before.state
    kept = dict(energy_j=gpu.energy_j, power_w=before.power_w, error=gpu.error, reason=gpu.reason)
    return changed(Gpu(gpu.index, gpu.uuid, gpu.name, gpu.sampled_at, state=state), **kept)


def _events_of(events: tuple[Event, ...], gpus: tuple[Gpu, ...]) -> tuple[Event, ...]:
    indexes = {None, *(gpu.index for gpu in gpus)}
    return tuple(event for event in events if event.gpu_index in indexes)
