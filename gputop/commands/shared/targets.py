"""Finds the GPUs that `lock`, `run` and `tune` are to change, and refuses those that they may not."""

import argparse

from gputop.commands.shared.consent import check_allocation
from gputop.errors import GputopError
from gputop.formatting.jobs import without_slurm
from gputop.formatting.terminal import warn
from gputop.jobs.launch import check_visible
from gputop.jobs.own_job import own_job
from gputop.model import Gpu
from gputop.selection import select_gpus
from gputop.sources import SLURM_LONG_WAIT_S
from gputop.sources.local import LocalSource
from gputop.vendors import check_changeable


def sample_before_change(
    *, ask_slurm: bool, gpus: str | None = None, vendor: str | None = None
) -> tuple[Gpu, ...]:
    """The GPUs with their processes and, with `ask_slurm`, their allocations."""
    wait_s = SLURM_LONG_WAIT_S if ask_slurm else None
    with LocalSource(gpus=gpus, gpm=False, vendor=vendor, host="never", slurm_wait_s=wait_s) as source:
        snapshot = source.sample()
    if snapshot.slurm_error:
        warn(without_slurm(snapshot.slurm_error))
    return snapshot.gpus


def gpus_to_lock(args: argparse.Namespace) -> list[Gpu]:
    """The GPUs of `args.gpu`. `args` also has `vendor`, `force` and `command`."""
    # A job's environment names its GPUs, so that its many tasks need not all ask Slurm.
    everything = sample_before_change(ask_slurm=not (args.force or own_job()), vendor=args.vendor)
    gpus = select_gpus(args.gpu, everything)
    check_changeable(gpus)
    for gpu in gpus:
        if gpu.error or not gpu.uuid:
            raise GputopError(f"GPU {gpu.index} cannot be locked: {gpu.error or 'no UUID'}. Leave it out.")
    check_allocation(gpus, everything, force=args.force)
    if args.command:
        check_visible(gpus, everything)
    return gpus
