"""Adds a stream of snapshots up to a summary: it keeps each host's time, and hands each GPU to its totals."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from gputop.analysis.accumulators import rounded
from gputop.analysis.gpu_totals import GpuTotals
from gputop.analysis.summary import Summary
from gputop.model import Gpu, Process, Snapshot, is_gap

if TYPE_CHECKING:
    from gputop.analysis.usage import Usage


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
        self.gpus: dict[str | int, GpuTotals] = {}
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

    def totals_for(self, gpu: Gpu) -> GpuTotals:
        """Finds or starts a GPU's totals. It has no UUID until it answers, and is the same GPU afterwards."""
        if gpu.uuid is None:
            known = (totals for totals in self.gpus.values() if totals.named.index == gpu.index)
            return next(known, None) or self.gpus.setdefault(gpu.index, GpuTotals(gpu))
        totals = self.gpus[gpu.uuid] = self.gpus.pop(gpu.index) if gpu.index in self.gpus else GpuTotals(gpu)
        totals.named = gpu
        return totals
