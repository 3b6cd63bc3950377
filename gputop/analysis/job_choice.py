"""Which processes, GPUs and samples belong to the job that `report --job` names."""

from collections.abc import Iterable, Iterator

from gputop.analysis.holders import job_id, slurm_id
from gputop.errors import UsageError
from gputop.formatting.text import clean
from gputop.model import Gpu, Process, Snapshot, changed
from gputop.selection import with_gpus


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
            yield with_gpus(snapshot, gpus)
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
