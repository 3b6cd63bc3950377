"""What a stretch of snapshots adds up to. The fields are the keys of the summary's JSON."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from gputop.analysis.availability import is_job
from gputop.analysis.peak import JobAtPeak
from gputop.analysis.thresholds import DESKTOP_MIB
from gputop.codec import VERSION, to_plain
from gputop.formatting.secrets import mask
from gputop.model import Process


@dataclass(frozen=True)
class ProcessSummary:
    """One process on one GPU."""

    pid: int
    command: str | None
    user: str | None
    kind: str | None  # as in Process
    memory_peak_mib: float | None
    label: str | None = None
    job_key: str | None = None
    rank: int | None = None


@dataclass(frozen=True, kw_only=True)
class GpuSummary:
    """One GPU. Means are over the readable samples, and None is unknown."""

    host: str
    index: int
    uuid: str | None
    name: str | None
    samples: int
    duration_s: float | None
    gap_s: float | None  # the part of it in which nobody was watching
    utilization_mean: float | None
    utilization_max: float | None
    sm_activity_mean: float | None
    memory_peak_mib: float | None
    memory_total_mib: float | None
    memory_headroom_mib: float | None  # what was still free at the peak
    power_min_w: float | None
    power_mean_w: float | None
    power_max_w: float | None
    energy_j: float | None
    energy_method: str | None  # counter or samples
    seconds_by_state: Mapping[str, float] | None
    processes: tuple[ProcessSummary, ...]  # largest first
    other_processes: tuple[ProcessSummary, ...]  # those outside the command that was measured, if any was
    clock_min_mhz: float | None = None  # the clocks are over the samples with work
    clock_mean_mhz: float | None = None
    clock_max_mhz: float | None = None
    temperature_max_c: float | None = None
    throttled_s: Mapping[str, float] | None = None  # by throttle reason
    lock_held_ratio: float | None = None  # of the working time under a clock lock
    others_at_peak: tuple[JobAtPeak, ...] = ()  # the other jobs, if a command was measured; largest first
    ended_while_full: bool | None = None  # whether that command left the GPU while its memory was full
    warnings: tuple[str, ...] = ()  # sentences: why not to trust a figure
    unread_samples: Mapping[str, int] = field(default_factory=dict)  # by reading, those that lacked it


@dataclass(frozen=True)
class BudgetVerdict:
    """Whether one figure of one GPU kept to its budget. One that is unknown has not."""

    key: str
    bound: str  # max or min
    limit: float
    host: str | None
    index: int
    value: float | None
    passed: bool
    why_unknown: str | None = None  # where the summary has a figure, but it cannot be relied on


@dataclass(frozen=True)
class Summary:
    """The figures of a command, a window of code, a recording or a log."""

    start_time: float | None
    duration_s: float | None
    exit_status: int | None
    gpus: tuple[GpuSummary, ...]
    budgets: tuple[BudgetVerdict, ...] = ()


def summary_json(summary: Summary) -> str:
    return json.dumps({"version": VERSION, **to_plain(summary)})


def mask_summary(gpu: GpuSummary) -> GpuSummary:
    """A copy with the secrets in its commands masked, since a summary ends up in job logs and files."""

    def hide(processes: tuple[ProcessSummary, ...]) -> tuple[ProcessSummary, ...]:
        return tuple(
            replace(one, command=one.command and mask(one.command), label=one.label and mask(one.label))
            for one in processes
        )

    return replace(gpu, processes=hide(gpu.processes), other_processes=hide(gpu.other_processes))


def was_shared(gpu: GpuSummary) -> bool:
    """Whether another job ran beside the command. A desktop or an MPS server is no job."""
    others = [
        Process(one.pid, command=one.command, kind=one.kind, memory_mib=one.memory_peak_mib)
        for one in gpu.other_processes
    ]
    return any(map(is_job, others)) or sum(process.memory_mib or 0 for process in others) > DESKTOP_MIB
