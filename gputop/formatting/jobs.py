"""Slurm's jobs in words."""

from gputop.formatting.units import format_time
from gputop.model import Allocation, Process


def job_text(process: Process) -> str | None:
    """A process's job for a JOB column. For Slurm's, that is what squeue shows and scancel takes."""
    return process.slurm_id or process.job


def describe_allocation(allocation: Allocation) -> str:
    """Such as `ana's job 41_8`."""
    if allocation.job is None:
        return "a job that Slurm hides"
    return f"{allocation.user}'s job {allocation.job}" if allocation.user else f"job {allocation.job}"


def jobs_age(allocation: Allocation, now: float) -> str:
    """Such as `began 2h ago`. Empty if that is unknown."""
    return "" if allocation.since is None else f"began {format_time(max(0, now - allocation.since))} ago"
