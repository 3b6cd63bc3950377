"""Finds the other users whose work a change to a GPU's clocks or power limit would slow."""

import os
from collections.abc import Iterable

from gputop.analysis.availability import job_processes
from gputop.analysis.owners import unexplained_mib
from gputop.analysis.thresholds import UNLISTED_MIB
from gputop.formatting.jobs import describe_allocation
from gputop.formatting.text import clean, count, short_command
from gputop.model import Gpu, Process

_NAMED = 3
_COMMAND_LENGTH = 60


def others_processes(gpu: Gpu, user: str) -> list[Process]:
    """The GPU's compute processes that are not known to be `user`'s, or to be this very process."""
    return [p for p in job_processes(gpu) if p.foreign or (p.user != user and p.pid != os.getpid())]


def unlisted_user(gpu: Gpu) -> str | None:
    """A sentence that says why the GPU may run a process that it does not list, or None.

    Newer drivers leave out the processes of other containers, so their memory is all that shows.
    """
    if not gpu.processes_listed:
        return f"GPU {gpu.index} does not list its processes, so it may run another user's."
    if any(process.memory_mib is None for process in gpu.processes):
        return None  # a process of unknown size explains any amount
    mib = unexplained_mib(gpu) or 0
    if mib <= UNLISTED_MIB:
        return None
    return f"GPU {gpu.index} has {mib:,.0f} MiB in use by an unknown user: no listed process explains it."


def given_to_another(gpu: Gpu, user: str) -> str | None:
    """A sentence if Slurm has given the GPU to a job that is not known to be `user`'s."""
    if gpu.allocation and gpu.allocation.user != user:
        return f"Slurm has given GPU {gpu.index} to {describe_allocation(gpu.allocation)}."
    return None


def others_affected(gpus: Iterable[Gpu], user: str) -> list[str]:
    """A sentence for each GPU on which a change needs `user` to type yes."""
    sentences = []
    for gpu in gpus:
        if others := others_processes(gpu, user):
            sentences.append(f"GPU {gpu.index} runs {_describe(others)}.")
        elif sentence := unlisted_user(gpu) or given_to_another(gpu, user):
            sentences.append(sentence)
    return sentences


def _describe(processes: list[Process]) -> str:
    """The processes in words. Every owner is named, but only the first few processes."""
    named = ", ".join(
        f"{process.user or 'an unknown user'}'s "
        f"{clean(short_command(process.command or 'process'), _COMMAND_LENGTH)} (PID {process.pid})"
        for process in processes[:_NAMED]
    )
    if rest := processes[_NAMED:]:
        owners = sorted({process.user or "an unknown user" for process in rest})
        return f"{named} and {count(len(rest), 'more process')} of {', '.join(owners)}"
    return named
