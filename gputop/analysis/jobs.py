"""The jobs on a host's GPUs: what each is called, and what its processes add up to."""

import functools
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gputop.analysis import thresholds as limits
from gputop.formatting.jobs import job_text
from gputop.formatting.text import clean, count, short_command
from gputop.model import Gpu, Process

_PYTHON = re.compile(r"python[\d.]*( -[uiOBIE]+)*( -m)? (?!-)(\S*/)?")
_LONGEST_TITLE = 60


class Placement(NamedTuple):
    """A process on one GPU."""

    gpu: Gpu
    process: Process


class JobProcess(NamedTuple):
    """One process of a job, on all of its GPUs. `gpu` is the one on which it holds most."""

    gpu: Gpu
    process: Process
    placements: tuple[Placement, ...]  # by what it holds there, largest first


class Job(NamedTuple):
    """The processes that share a `job_key`. A total is None if any part of it is unknown."""

    key: str
    members: tuple[JobProcess, ...]  # in order of rank

    @property
    def placements(self) -> list[Placement]:
        return [placement for member in self.members for placement in member.placements]

    @property
    def first(self) -> Process:
        return self.members[0].process

    @property
    def name(self) -> str | None:
        """What its first process is. An Ollama server has several models, so other labels are counted."""
        others = {member.process.label for member in self.members} - {None, self.first.label}
        name = process_name(self.first)
        return f"{name}, and {count(len(others), 'other')}" if others and self.first.label else name

    @property
    def gpu_indices(self) -> list[int]:
        return sorted({placement.gpu.index for placement in self.placements})

    def gpu_total(self, field: str) -> float | None:
        """The sum of a figure that a process has on each of its GPUs, such as `memory_mib`."""
        return total(getattr(placement.process, field) for placement in self.placements)

    def host_total(self, field: str) -> float | None:
        """The sum of a figure that a process has once, such as `ram_mib`."""
        return total(getattr(member.process, field) for member in self.members)

    @property
    def sm_percent(self) -> float | None:
        """The mean over its GPUs."""
        shares = self.gpu_total("sm_percent")
        return None if shares is None else min(shares / len(self.gpu_indices), 100)


def job_key(process: Process) -> str:
    """What groups a process with the rest of its job.

    Where the source gives no key, as a log or an older gputop does, each process is a job.
    """
    return process.job_key or f"pid:{process.pid}"


def jobs(gpus: Iterable[Gpu]) -> list[Job]:
    return group(Placement(gpu, process) for gpu in gpus for process in gpu.processes)


def job_with_key(key: str, gpus: Sequence[Gpu]) -> Job | None:
    return next((job for job in jobs(gpus) if job.key == key), None)


def group(placements: Iterable[Placement]) -> list[Job]:
    """The jobs, in the order in which they first appear."""
    found: dict[str, dict[int, list[Placement]]] = {}
    for placement in placements:
        process = placement.process
        found.setdefault(job_key(process), {}).setdefault(process.pid, []).append(placement)
    return [
        Job(key, tuple(sorted(map(_member, by_pid.values()), key=_rank_order)))
        for key, by_pid in found.items()
    ]


def _member(placements: list[Placement]) -> JobProcess:
    placements.sort(key=_held, reverse=True)
    return JobProcess(*placements[0], tuple(placements))


def _rank_order(member: JobProcess) -> tuple[bool, int, float, int]:
    process = member.process
    return process.rank is None, process.rank or 0, process.start_time or 0, process.pid


def _held(placement: Placement | JobProcess) -> float:
    return placement.process.memory_mib or 0


def stray_contexts(job: Job) -> list[Placement]:
    """Where a rank holds a little memory on a GPU that is not its own, usually by touching `cuda:0`."""
    if len(job.members) == 1 and job.first.rank is None:
        return []
    return [
        other
        for member in job.members
        for other in member.placements[1:]
        if 0 < _held(other) <= min(limits.STRAY_MIB, limits.STRAY_SHARE * _held(member))
        and not other.process.sm_percent
    ]


def total(figures: Iterable[float | None]) -> float | None:
    so_far = 0.0
    for figure in figures:
        if figure is None:
            return None
        so_far += figure
    return so_far


def process_name(process: Process) -> str | None:
    """Its label, or else its command. A label that ends in its script is followed by the arguments."""
    label, command = process.label, process.command
    if not (label and command):
        return label or (command and short_command(command))
    script = label.rpartition(" ")[2]
    found = script.endswith(".py") and re.search(rf"(?:^|[ /]){re.escape(script)}( .*)", command)
    return label + found[1] if found else label


def title(process: Process) -> str:
    """A word or a few, for a legend or a sentence. It has none of the arguments, so no secret."""
    program = process.command and _program(process.command)
    return process.label or program or job_text(process) or "unknown"


def without_python(command: str) -> str:
    """`/env/bin/python -u src/train.py --lr 3` is `train.py --lr 3`."""
    text = short_command(command)
    return text[python.end() :] if (python := _PYTHON.match(text)) else text


@functools.lru_cache(maxsize=256)
def _program(command: str) -> str:
    return clean(without_python(command).partition(" ")[0], _LONGEST_TITLE)


def idle_s(processes: Sequence[Process], now: float) -> float | None:
    """For how long all of these have been idle. None if one is not, or for too short a time to tell."""
    starts = [process.idle_since for process in processes if process.idle_since is not None]
    seconds = now - max(starts) if len(starts) == len(processes) else 0
    return seconds if seconds >= limits.WINDOW_S else None
