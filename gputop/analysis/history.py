"""One host's recent readings, in bounded memory: fine for minutes, coarse for a day."""

import copy
import functools
import itertools
import math
from array import array
from collections.abc import Sequence
from typing import NamedTuple

from gputop.analysis.energy import Energy
from gputop.analysis.owners import MemorySplit, SplitTrack, memory_split, split_columns
from gputop.model import Gpu, Process, Snapshot, gpu_key, is_gap

SPANS_S = (60, 300, 900, 3600, 6 * 3600, 24 * 3600)
CHARTED = (
    *("utilization", "sm_activity", "memory_used_mib", "power_w", "temperature_c", "clock_mhz"),
    *("pcie_rx_mib_s", "pcie_tx_mib_s", "nvlink_rx_mib_s", "nvlink_tx_mib_s"),
)
_KEEPS_PEAK = "memory_used_mib"  # the others are averaged
_TIERS = ((1, 300), (10, 3600), (120, 24 * 3600))  # seconds in a bucket, and in all
_PROCESS_POINTS = 120
_MISSING = math.nan


class History:
    """The charts, energy and process memory of one host, from the snapshots that it is given."""

    def __init__(self) -> None:
        self._latest: Snapshot | None = None
        self._gpus: dict[str, _GpuTrack] = {}
        self._processes: dict[str, dict[tuple[int, str | None], _ProcessTrack]] = {}

    def add(self, snapshot: Snapshot) -> None:
        before, self._latest = self._latest, snapshot
        now = snapshot.monotonic_s
        if before and now < before.monotonic_s:
            self._gpus, self._processes = {}, {}
        continuous = bool(before and before.gpus and not is_gap(before, snapshot))
        for gpu in snapshot.gpus:
            key = gpu_key(gpu)
            if key not in self._gpus:
                self._gpus[key] = _GpuTrack()
            self._gpus[key].add(gpu, now, continuous)
            if gpu.processes_listed or gpu.processes:
                self._processes[key] = _follow(self._processes.get(key, {}), gpu.processes, now)

    def series(self, gpu: Gpu, quantity: str, span_s: float, columns: int) -> list[float | None]:
        """The last `span_s` seconds. Each column is a fixed stretch of time, so only the last one changes."""
        track = self._gpus.get(gpu_key(gpu))
        if track is None or self._latest is None or columns < 1:
            return [None] * columns
        tier, edges = track.layout(self._latest.monotonic_s, span_s, columns)
        return tier.columns(quantity, edges)

    def split(self, gpu: Gpu) -> MemorySplit:
        """Who holds the memory in this reading. That of the latest snapshot has been worked out already."""
        is_latest = self._latest is not None and any(gpu is one for one in self._latest.gpus)
        return self._gpus[gpu_key(gpu)].splits.changes[-1].split if is_latest else memory_split(gpu.processes)

    def splits(self, gpu: Gpu, span_s: float, columns: int) -> Sequence[MemorySplit | None]:
        """Who held the memory, in the columns of `series`. None where that has yet to be read."""
        track = self._gpus.get(gpu_key(gpu))
        if track is None or self._latest is None or columns < 1:
            return [MemorySplit()] * columns
        tier, edges = track.layout(self._latest.monotonic_s, span_s, columns)
        times = ((start * tier.bucket_s, stop * tier.bucket_s) for start, stop in edges)
        return split_columns(track.splits.changes, times)

    def energy_j(self, gpu: Gpu) -> float | None:
        """What the GPU has used while we watched."""
        track = self._gpus.get(gpu_key(gpu))
        return track.energy.joules() if track else None

    def process_memory(self, gpu: Gpu, process: Process) -> list[tuple[float, float]]:
        """Each change of a process's memory, as seconds ago and MiB, oldest first."""
        track = self._processes.get(gpu_key(gpu), {}).get((process.pid, process.mig_uuid))
        if track is None or self._latest is None:
            return []
        now = self._latest.monotonic_s
        return [(now - at, mib) for at, mib in zip(track.points[::2], track.points[1::2], strict=True)]

    def frozen(self) -> "History":
        """A copy whose GPU charts stay as they are now."""
        still = copy.copy(self)
        still._gpus, still._processes = copy.deepcopy(self._gpus), dict(self._processes)
        return still


class _Tier:
    """One GPU's readings at one resolution, in buckets of equal length. The last one is still filling."""

    def __init__(self, bucket_s: int, span_s: int) -> None:
        self.bucket_s, self.span_s = bucket_s, span_s
        self._room = span_s // bucket_s + 2
        self._last: int | None = None
        self._values = {name: array("f") for name in CHARTED}
        self._counts = dict.fromkeys(CHARTED, 0)

    def add(self, readings: Sequence[float | None], now: float, continuous: bool) -> None:
        bucket = int(now // self.bucket_s)
        fresh = 1 if self._last is None else min(bucket - self._last, self._room)
        self._last = bucket
        for (name, values), reading in zip(self._values.items(), readings, strict=True):
            if fresh:
                value = _MISSING if reading is None else reading
                if fresh > 1:  # a sample stands for the time since the one before, unless nobody watched
                    values.extend([value if continuous else _MISSING] * (fresh - 1))
                values.append(value)
                del values[: -self._room]
                self._counts[name] = reading is not None
            elif reading is not None:
                count = self._counts[name] = self._counts[name] + 1
                if count == 1:
                    values[-1] = reading
                elif name == _KEEPS_PEAK:
                    values[-1] = max(values[-1], reading)
                else:
                    values[-1] += (reading - values[-1]) / count

    def columns(self, name: str, edges: Sequence[tuple[int, int]]) -> list[float | None]:
        values = self._values[name]
        first = (self._last or 0) - len(values) + 1
        return [
            summed_up(values[max(start - first, 0) : stop - first], name) if stop > first else None
            for start, stop in edges
        ]


def summed_up(values: Sequence[float], quantity: str) -> float | None:
    """Several readings as one: memory keeps its peak, and the rest are averaged. NaN is a missing one."""
    total = sum(values)
    if math.isnan(total):
        values = [value for value in values if not math.isnan(value)]
        total = sum(values)
    if not values:
        return None
    return max(values) if quantity == _KEEPS_PEAK else total / len(values)


@functools.lru_cache(maxsize=16)
def _edges(last_column: int, step: float, columns: int, bucket_s: int) -> list[tuple[int, int]]:
    """The buckets of each column. The last takes in the bucket that is filling."""
    starts = [int(column * step // bucket_s) for column in range(last_column - columns + 1, last_column + 2)]
    starts[-1] += 1
    return [(starts[n], max(starts[n + 1], starts[n] + 1)) for n in range(columns)]


class _GpuTrack:
    """One GPU's readings at each resolution, its energy, and who held its memory."""

    def __init__(self) -> None:
        self.tiers = [_Tier(*tier) for tier in _TIERS]
        self.energy = Energy()
        self.splits = SplitTrack()

    def layout(self, now: float, span_s: float, columns: int) -> tuple[_Tier, list[tuple[int, int]]]:
        """The tier that covers this span, and the buckets of each column."""
        tier = next((tier for tier in self.tiers if tier.span_s >= span_s), self.tiers[-1])
        step = span_s / columns
        return tier, _edges(int(now // step), step, columns, tier.bucket_s)

    def add(self, gpu: Gpu, now: float, continuous: bool) -> None:
        readings = [getattr(gpu, name) for name in CHARTED]
        for tier in self.tiers:
            tier.add(readings, now, continuous)
        self.splits.add(now, memory_split(gpu.processes))
        if not continuous:
            self.energy.skip_gap(keep_counter=True)
        self.energy.add(now, gpu.energy_j, gpu.power_w, gpu.power_limit_w)


class _MemoryPoint(NamedTuple):
    """What a process held from one moment on."""

    at: float
    mib: float


class _ProcessTrack:
    """The changes of one process's memory, thinned to a bounded number."""

    __slots__ = ("points", "process")

    def __init__(self, process: Process) -> None:
        self.process = process
        self.points = array("d")  # time, MiB, time, MiB...

    def add(self, now: float, mib: float) -> None:
        self.points.extend((now, mib))
        if len(self.points) > 2 * _PROCESS_POINTS:
            self._thin()

    def _thin(self) -> None:
        """Keeps the peak of each stretch of its life, and both ends."""
        first, *between, last = map(_MemoryPoint, self.points[::2], self.points[1::2])
        stretch = (last.at - first.at) / (_PROCESS_POINTS // 2) or 1
        runs = itertools.groupby(between, lambda point: int((point.at - first.at) / stretch))
        peaks = [max(run, key=lambda point: point.mib) for _, run in runs]
        self.points = array("d", itertools.chain(first, *peaks, last))


def same_process(one: Process, other: Process) -> bool:
    """Whether two readings are of one process. A start time can come late, so an unknown one matches any."""
    return one.pid == other.pid and (
        one.start_time == other.start_time or one.start_time is None or other.start_time is None
    )


def _follow(
    known: dict[tuple[int, str | None], _ProcessTrack], processes: Sequence[Process], now: float
) -> dict[tuple[int, str | None], _ProcessTrack]:
    tracks = {}
    for process in processes:
        key = (process.pid, process.mig_uuid)
        track = known.get(key)
        if track is None or (track.process is not process and not same_process(track.process, process)):
            track = _ProcessTrack(process)
        track.process = process
        mib = process.memory_mib
        if mib is not None and (not track.points or track.points[-1] != mib):
            track.add(now, mib)
        tracks[key] = track
    return tracks
