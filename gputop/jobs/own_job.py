"""The Slurm job that gputop itself runs in. Every command asks, so this imports next to nothing."""

import os


def own_job() -> str | None:
    """The ID of the Slurm job that this process runs in."""
    return os.environ.get("SLURM_JOB_ID") or os.environ.get("SLURM_JOBID")
