"""The running totals of one GPU, and the summary that they come to."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from gputop.analysis.accumulators import LargestProcesses, Mean, StateTimes, rounded
from gputop.analysis.clock_totals import ClockTotals
from gputop.analysis.cross_checks import STUCK_POWER
from gputop.analysis.doubts import ReadingCounts, energy_warnings
from gputop.analysis.energy import Energy
from gputop.analysis.peak import PeakWatch
from gputop.analysis.phases import Phases
from gputop.analysis.power_totals import PowerTotals
from gputop.analysis.summary import GpuSummary, ProcessSummary
from gputop.model import Gpu, Process, Snapshot, is_gap

if TYPE_CHECKING:
    from gputop.analysis.usage import GpuUsage, Usage


class GpuTotals:
    """The running totals behind one GPU's summary."""

    def __init__(self, gpu: Gpu) -> None:
        self.named = gpu
        self.warnings: list[str] = []
        self._processes, self._other_processes = LargestProcesses(), LargestProcesses()
        self._listed: tuple[Process, ...] = ()
        self._counts = ReadingCounts()
        self._utilization, self._sm_activity, self._power = Mean(), Mean(), PowerTotals()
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
        counts, unread = self._counts, self._counts.unread
        counts.samples += 1
        if gpu.dropped:
            counts.dropped.update(gpu.dropped)
            if STUCK_POWER in gpu.dropped:
                counts.dropped[STUCK_POWER] += self._power.discard_if_stuck()
        if gpu.processes_listed:
            counts.listed += 1
        self._clocks.add(gpu, weight)
        celsius = gpu.temperature_c
        if gpu.clock_mhz is None:
            unread["clock_mhz"] += 1
        if gpu.throttle_reasons is None:
            unread["throttle_reasons"] += 1
        if celsius is None:
            unread["temperature_c"] += 1
        elif weight and (self._hottest is None or celsius > self._hottest):
            self._hottest = celsius
        if gpu.utilization is not None:
            self._utilization.add(gpu.utilization, weight)
        else:
            unread["utilization"] += 1
        if gpu.sm_activity is not None:
            self._sm_activity.add(gpu.sm_activity, weight)
        else:
            unread["sm_activity"] += 1
        if gpu.power_w is not None:
            self._power.add(gpu, gpu.power_w, weight)
        else:
            unread["power_w"] += 1
            if gpu.energy_j is None:
                unread["energy_j"] += 1
            if gpu.utilization is None:
                counts.empty += 1
        if gpu.memory_used_mib is None:
            if gpu.memory_spike_mib is None:
                unread["memory_used_mib"] += 1
        elif gpu.memory_used_mib > self._memory_peak:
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
        utilization, power = self._utilization.figures(), self._power.mean.figures()
        energy = self._energy.used(use_counter=use_counter) if timed else None
        warnings = [*self.warnings, *self._counts.warnings(is_live=is_live)]
        if energy:
            watched_s = self._now - self._first - self._gap_s
            warnings += energy_warnings(
                self._energy, energy, watched_s, self._power.doubtful_share(), use_counter=use_counter
            )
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
            unread_samples={name: number for name, number in self._counts.unread.items() if number},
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
