"""What a stretch of snapshots adds up to. The fields are the keys of the summary's JSON."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from gputop.analysis.accumulators import LargestProcesses, Mean, StateTimes, rounded
from gputop.analysis.availability import is_job
from gputop.analysis.clock_totals import ClockTotals
from gputop.analysis.doubts import ReadingCounts, energy_warnings
from gputop.analysis.energy import Energy
from gputop.analysis.peak import JobAtPeak, PeakWatch
from gputop.analysis.phases import Phases
from gputop.analysis.thresholds import DESKTOP_MIB
from gputop.codec import VERSION, to_plain
from gputop.formatting.secrets import mask
from gputop.model import Gpu, Process, Snapshot, is_gap

if TYPE_CHECKING:
    from gputop.analysis.usage import GpuUsage, Usage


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


class Summariser:
    """Adds analysed snapshots of any hosts up to a summary, in constant memory.

    `timed=False` is for logs without times. `owns` tells a command's processes from the others. With
    `unbroken`, a gap was only our own delay within one measurement, so the energy counter may span it.
    A `usage` is given each GPU's time and energy to share out. A lock of `own_pid`'s is not warned of.
    """

    def __init__(
        self,
        *,
        timed: bool = True,
        use_counter: bool = True,
        unbroken: bool = False,
        owns: Callable[[Process], bool] | None = None,
        usage: "Usage | None" = None,
        own_pid: int | None = None,
    ) -> None:
        self._timed, self._use_counter, self._unbroken, self._owns = timed, use_counter, unbroken, owns
        self._usage, self._own_pid = usage, own_pid
        self._hosts: dict[str, _HostTotals] = {}

    def add(self, snapshot: Snapshot, weight: float = 1.0) -> None:
        """Takes a snapshot. `weight` is its share in the means; at 0 only time, energy and memory count."""
        host = self._hosts.get(snapshot.host)
        if host is None:
            host = self._hosts[snapshot.host] = _HostTotals(snapshot)
        follows = host.advance(snapshot)
        for gpu in snapshot.gpus:
            totals = host.gpus.get(gpu.uuid or gpu.index) or host.totals_for(gpu)
            totals.add_time(gpu, snapshot, host.elapsed, follows, self._unbroken)
            if self._usage:
                totals.add_holders(gpu, snapshot.host, self._usage)
            if gpu.error is None:
                totals.add_readings(gpu, weight)
                if self._owns:
                    totals.add_peak(gpu, self._owns)
                if gpu.processes:
                    totals.add_processes(gpu.processes, self._owns)
        if self._usage:
            self._usage.add_memory(snapshot.host)

    def warn(self, host: str, gpu: Gpu, warning: str) -> None:
        """Adds a warning to the summary of a GPU that has been in a snapshot."""
        totals = self._hosts[host]
        (totals.gpus.get(gpu.uuid or gpu.index) or totals.totals_for(gpu)).warnings.append(warning)

    def summary(self) -> Summary:
        gpus = tuple(
            totals.summary(name, self._timed, self._use_counter, self._own_pid, self._unbroken)
            for name, host in sorted(self._hosts.items())
            for totals in sorted(host.gpus.values(), key=lambda totals: totals.named.index)
        )
        if not (self._timed and self._hosts):
            return Summary(None, None, None, gpus)
        start = min(host.start for host in self._hosts.values())
        duration = max(host.start - start + host.elapsed for host in self._hosts.values())
        return Summary(start, rounded(duration), None, gpus)


class _HostTotals:
    """One host's elapsed time, and the totals of its GPUs."""

    def __init__(self, first: Snapshot) -> None:
        self.start = first.time
        self.elapsed = 0.0
        self.gpus: dict[str | int, _GpuTotals] = {}
        self._last = first

    def advance(self, snapshot: Snapshot) -> Snapshot | None:
        """Moves the time on to this snapshot. Returns the one before, unless a gap lies between."""
        last, self._last = self._last, snapshot
        step = snapshot.monotonic_s - last.monotonic_s
        if not is_gap(last, snapshot):
            self.elapsed += step
            return last
        # The host may have rebooted, and the monotonic clock with it.
        self.elapsed += snapshot.time - last.time if snapshot.time >= last.time else max(0.0, step)
        return None

    def totals_for(self, gpu: Gpu) -> "_GpuTotals":
        """Finds or starts a GPU's totals. It has no UUID until it answers, and is the same GPU afterwards."""
        if gpu.uuid is None:
            known = (totals for totals in self.gpus.values() if totals.named.index == gpu.index)
            return next(known, None) or self.gpus.setdefault(gpu.index, _GpuTotals(gpu))
        totals = self.gpus[gpu.uuid] = self.gpus.pop(gpu.index) if gpu.index in self.gpus else _GpuTotals(gpu)
        totals.named = gpu
        return totals


class _GpuTotals:
    """The running totals behind one GPU's summary."""

    def __init__(self, gpu: Gpu) -> None:
        self.named = gpu
        self.warnings: list[str] = []
        self._processes, self._other_processes = LargestProcesses(), LargestProcesses()
        self._listed: tuple[Process, ...] = ()
        self._counts = ReadingCounts()
        self._utilization, self._sm_activity, self._power = Mean(), Mean(), Mean()
        self._energy, self._clocks = Energy(), ClockTotals()
        self._hottest: float | None = None
        self._memory_peak = -1.0
        self._peak: PeakWatch | None = None
        self._sized = gpu
        self._states = StateTimes()
        self._phases = Phases(self._states)
        self._usage: GpuUsage | None = None
        self._snapshot: Snapshot | None = None
        self._first = self._now = self._gap_s = 0.0

    def add_time(
        self, gpu: Gpu, snapshot: Snapshot, elapsed: float, follows: Snapshot | None, unbroken: bool
    ) -> None:
        # Each GPU is read at its own moment, a little to one side of the snapshot's.
        now = elapsed if gpu.sampled_at is None or gpu.error else elapsed + (gpu.sampled_at - snapshot.time)
        if self._snapshot is None:
            self._first = now
            self._states.resume(gpu.state, gap_from=0, now=now)
        elif now < self._now:
            now = self._now
        elif self._snapshot is not follows and is_gap(self._snapshot, snapshot):
            self._gap_s += now - self._now
            self._states.resume(gpu.state, self._now, now)
            self._phases.differs_from = None
            self._energy.skip_gap(keep_counter=unbroken)
        else:
            self._clocks.add_time(now - self._now)
        if gpu.state != self._states.current or gpu.momentary_state or self._phases.differs_from is not None:
            self._phases.add(gpu, snapshot, now, now - self._now)
        self._snapshot, self._now = snapshot, now
        self._energy.add(now, gpu.energy_j, gpu.power_w, gpu.power_limit_w)

    def add_holders(self, gpu: Gpu, host: str, usage: "Usage") -> None:
        self._usage = self._usage or usage.follow(host, self._states, self._energy)
        self._usage.add(gpu, self._now)

    def add_readings(self, gpu: Gpu, weight: float) -> None:
        counts = self._counts
        counts.samples += 1
        if gpu.dropped:
            counts.dropped.update(gpu.dropped)
        if gpu.processes_listed:
            counts.listed += 1
        self._clocks.add(gpu, weight)
        celsius = gpu.temperature_c
        if weight and celsius is not None and (self._hottest is None or celsius > self._hottest):
            self._hottest = celsius
        if gpu.utilization is not None:
            self._utilization.add(gpu.utilization, weight)
        if gpu.sm_activity is not None:
            self._sm_activity.add(gpu.sm_activity, weight)
        if gpu.power_w is not None:
            self._power.add(gpu.power_w, weight)
        elif gpu.utilization is None:
            counts.empty += 1
        if gpu.memory_used_mib is not None and gpu.memory_used_mib > self._memory_peak:
            self._memory_peak = gpu.memory_used_mib
        if gpu.memory_spike_mib is not None and gpu.memory_spike_mib > self._memory_peak:
            self._memory_peak = gpu.memory_spike_mib
        if gpu.memory_total_mib is not None:
            self._sized = gpu
        if self.named.name is None and gpu.name is not None:
            self.named = gpu

    def add_peak(self, gpu: Gpu, owns: Callable[[Process], bool]) -> None:
        self._peak = self._peak or PeakWatch(owns)
        self._peak.add(gpu, self._now)

    def add_processes(self, processes: tuple[Process, ...], owns: Callable[[Process], bool] | None) -> None:
        if owns:
            for process in processes:
                (self._processes if owns(process) else self._other_processes).add(process)
        elif processes is not self._listed:  # a recording gives the same tuple until something changes
            self._listed = processes
            for process in processes:
                self._processes.add(process)

    def summary(
        self, host: str, timed: bool, use_counter: bool, own_pid: int | None, is_live: bool
    ) -> GpuSummary:
        utilization, power = self._utilization.figures(), self._power.figures()
        energy = self._energy.used(use_counter=use_counter) if timed else None
        warnings = [*self.warnings, *self._counts.warnings(is_live=is_live)]
        if energy:
            watched_s = self._now - self._first - self._gap_s
            warnings += energy_warnings(self._energy, energy, watched_s, use_counter=use_counter)
        peak = self._memory_peak if self._memory_peak >= 0 else None
        return GpuSummary(
            host=host,
            index=self.named.index,
            uuid=self.named.uuid,
            name=self.named.name,
            samples=self._counts.samples,
            duration_s=rounded(self._now - self._first) if timed else None,
            gap_s=rounded(self._gap_s) if timed else None,
            utilization_mean=utilization.mean,
            utilization_max=utilization.high,
            sm_activity_mean=self._sm_activity.figures().mean,
            memory_peak_mib=peak,
            memory_total_mib=self._sized.memory_total_mib,
            memory_headroom_mib=_headroom(self._sized, peak),
            power_min_w=power.low,
            power_mean_w=power.mean,
            power_max_w=power.high,
            energy_j=rounded(energy.joules) if energy else None,
            energy_method=energy.method if energy else None,
            seconds_by_state=self._states.figures(self._now) if timed else None,
            processes=_processes(self._processes),
            other_processes=_processes(self._other_processes),
            others_at_peak=self._peak.others() if self._peak else (),
            ended_while_full=self._peak.ended_while_full if self._peak else None,
            temperature_max_c=self._hottest,
            warnings=(*warnings, *self._clocks.warnings(own_pid)),
            **self._clocks.figures(timed)._asdict(),
        )


def _processes(largest: LargestProcesses) -> tuple[ProcessSummary, ...]:
    return tuple(
        ProcessSummary(
            p.pid, p.command, p.user, p.kind, peak if peak >= 0 else None, p.label, p.job_key, p.rank
        )
        for peak, p in largest.entries()
    )


def _headroom(gpu: Gpu, peak: float | None) -> float | None:
    """The memory still free at the peak. Unknown for unified memory, of which the host takes a share."""
    if peak is None or gpu.memory_total_mib is None or gpu.memory_shared:
        return None
    return rounded(max(0.0, gpu.memory_total_mib - (gpu.memory_reserved_mib or 0) - peak))
