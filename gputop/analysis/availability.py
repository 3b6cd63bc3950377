"""What counts as a job on a GPU, and what keeps a new one from starting there."""

import os

from gputop.analysis.owners import unexplained_mib
from gputop.model import Gpu, Process

_MPS_SERVER = ("nvidia-cuda-mps-server", "nvidia-cuda-mps")  # the kernel cuts a name to 15 characters
_IDLE_MPS_SERVER_MIB = 128  # it holds about 30 MiB, and on cards before Volta also all that its clients do
_LEAST_CONTEXT_MIB = 200  # a CUDA context with nothing in it takes 300-800 MiB


def is_mps_server(process: Process) -> bool:
    """Whether it is the MPS daemon's server, holding nothing for a client. Clients have their own rows."""
    if not process.command or (process.memory_mib or 0) > _IDLE_MPS_SERVER_MIB:
        return False
    return os.path.basename(process.command.partition(" ")[0]) in _MPS_SERVER


def is_job(process: Process) -> bool:
    """False for a process that only draws, and for the MPS server."""
    return process.kind != "graphics" and not is_mps_server(process)


def job_processes(gpu: Gpu) -> list[Process]:
    """The GPU's processes, without those that only draw and the MPS server."""
    return list(filter(is_job, gpu.processes))


def has_unlisted_context(gpu: Gpu) -> bool:
    """Whether a process that is not listed, as from another container, holds enough for a CUDA context."""
    if gpu.memory_reserved_mib is None:  # an old driver counts its own reserve as used
        return False
    return (unexplained_mib(gpu) or 0) > _LEAST_CONTEXT_MIB


def why_unusable(gpu: Gpu) -> str | None:
    """The setting that keeps any job from starting, if there is one."""
    if gpu.compute_mode == "prohibited":
        return "its compute mode is set to prohibited"
    if gpu.mig_enabled and not gpu.mig:
        return "MIG is on, with no instances"
    return None
