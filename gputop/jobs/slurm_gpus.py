"""Which of this host's GPUs belong to the Slurm job that our environment names."""

import os
from collections.abc import Iterable, Sequence

from gputop.formatting.text import clean
from gputop.jobs.own_job import own_job
from gputop.model import Gpu, changed
from gputop.selection.visible import visible_gpus
from gputop.sources.local.proc.identity import describe
from gputop.sources.local.proc.nodes import ProcessNodes
from gputop.sources.local.slurm.configuration import device_order, slurm_numbers

_VISIBLE = "CUDA_VISIBLE_DEVICES"


def outside_the_job(gpus: Iterable[Gpu], all_gpus: Sequence[Gpu]) -> str | None:
    """Inside a Slurm job, a sentence that names the first of `gpus` which is not known to be the job's."""
    if not (job := own_job()) or in_node_script():
        return None
    allocated = _allocated(all_gpus)
    if outside := [gpu for gpu in gpus if gpu.index not in allocated]:
        given = [] if any(gpu.mig for gpu in all_gpus) else _with_numbers(all_gpus, _listed())
        if given and not allocated:
            return (
                f"Slurm gave GPU {','.join(str(gpu.index) for gpu in given)} to job {clean(job)}, but "
                f"{_VISIBLE} names others, so GPU {outside[0].index} is not known to be the job's."
            )
        return (
            f"GPU {outside[0].index} is not known to belong to Slurm job {clean(job)}, whose GPUs here are: "
            f"{', '.join(map(str, sorted(allocated))) or 'none'}."
        )
    return None


def job_has_gpus() -> bool:
    """Whether Slurm gave our job any. A site may run GPU jobs without telling Slurm of the GPUs."""
    return bool(_listed())


def in_node_script() -> bool:
    """Whether this is a node's prolog or epilog, which has a job's variables but acts for the site."""
    return os.environ.get("SLURM_SCRIPT_CONTEXT") in ("prolog_slurmd", "epilog_slurmd")


def as_seen_by_own_job(gpus: Sequence[Gpu]) -> tuple[Gpu, ...]:
    """Copies in which what Slurm gave to our own job has no `allocation`, since it is ours to use."""
    if not own_job() or not any(gpu.allocation for gpu in gpus):
        return tuple(gpus)
    node = ProcessNodes().get(os.getpid())
    own_id = describe(node)["slurm_id"] if node else None
    listed = _allocated(gpus) if _listed() else set()
    return tuple(
        changed(gpu, allocation=None)
        if gpu.allocation and (gpu.index in listed or (own_id and gpu.allocation.job == own_id))
        else gpu
        for gpu in gpus
    )


def ended_jobs_gpus(all_gpus: Sequence[Gpu]) -> list[Gpu]:
    """The GPUs of the job whose epilog this is. No cgroup hides the others here."""
    names = os.environ.get(_VISIBLE, "")
    if names.startswith(("GPU-", "MIG-")):  # as with MIG, where Slurm's numbers are those of instances
        return list({gpu.index: gpu for gpu in visible_gpus(all_gpus)}.values())
    return [] if any(gpu.mig for gpu in all_gpus) else _with_numbers(all_gpus, _listed())


def _allocated(all_gpus: Sequence[Gpu]) -> set[int]:
    """The job's GPUs. Slurm's own list counts too, as a job may unset or overwrite CUDA_VISIBLE_DEVICES."""
    visible, numbers = {gpu.index for gpu in visible_gpus(all_gpus)}, _listed()
    if not numbers or any(gpu.mig for gpu in all_gpus):
        return visible if _VISIBLE in os.environ else set()
    if len(all_gpus) <= len(numbers):  # a cgroup hides the others, and the driver numbers the job's afresh
        return visible
    return visible & {gpu.index for gpu in _with_numbers(all_gpus, numbers)}


def _listed() -> set[int]:
    listed = os.environ.get("SLURM_JOB_GPUS") or os.environ.get("SLURM_STEP_GPUS") or ""
    return {int(number) for number in listed.split(",") if number.isdecimal()}


def _with_numbers(gpus: Sequence[Gpu], numbers: set[int]) -> list[Gpu]:
    numbered = slurm_numbers(gpus, device_order(os.environ.get("SLURMD_NODENAME", "")))
    return sorted((numbered[number] for number in numbers & numbered.keys()), key=lambda gpu: gpu.index)
