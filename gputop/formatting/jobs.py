"""Slurm's jobs in words."""

from gputop.formatting.units import format_time
from gputop.model import Allocation, Process


def job_text(process: Process) -> str | None:
    """A process's job for a JOB column. For Slurm's, that is what squeue shows and scancel takes."""
    return process.slurm_id or process.job


def describe_job(process: Process) -> str | None:
    """A process's job in full, such as `Slurm job 41_8 (sweep)`."""
    if process.slurm_id is None:
        return process.job
    return f"Slurm job {process.slurm_id}" + (f" ({process.job_name})" if process.job_name else "")


def allocation_text(allocation: Allocation) -> str:
    """For a column: such as `ana 41_8`."""
    return " ".join(filter(None, (allocation.user, allocation.job))) or "(hidden)"


def describe_allocation(allocation: Allocation) -> str:
    """Such as `ana's job 41_8`."""
    if allocation.job is None:
        return "a job that Slurm hides"
    return f"{allocation.user}'s job {allocation.job}" if allocation.user else f"job {allocation.job}"


def without_slurm(error: str) -> str:
    """The warning for a snapshot's `slurm_error`."""
    return f"Slurm cannot be asked, so an empty GPU may belong to a job: {error.rstrip('.')}."


def jobs_age(allocation: Allocation, now: float) -> str:
    """Such as `began 2h ago`. Empty if that is unknown."""
    return "" if allocation.since is None else f"began {format_time(max(0, now - allocation.since))} ago"
