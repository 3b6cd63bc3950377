"""The running totals behind a summary, each in constant memory."""

import heapq
import math
from collections.abc import Callable
from typing import NamedTuple

from gputop.model import Process

MAX_PROCESSES = 100  # for each GPU; the largest are kept


class Spread(NamedTuple):
    """The least, the mean and the most of some readings. They are None if there was no reading."""

    low: float | None = None
    mean: float | None = None
    high: float | None = None


class ProcessPeak(NamedTuple):
    """A process and its peak memory, which is -1 if unknown."""

    peak_mib: float
    process: Process


class Mean:
    """A running weighted mean, with the least and the most of its readings."""

    __slots__ = ("high", "low", "total", "weight")

    def __init__(self) -> None:
        self.total = self.weight = 0.0
        self.low, self.high = math.inf, -math.inf

    def add(self, value: float, weight: float = 1.0) -> None:
        if not weight:
            return
        self.total += value * weight
        self.weight += weight
        if value > self.high:
            self.high = value
        if value < self.low:
            self.low = value

    def figures(self) -> Spread:
        if not self.weight:
            return Spread()
        return Spread(rounded(self.low), rounded(self.total / self.weight), rounded(self.high))


class StateTimes:
    """The seconds spent in each state. A change may be dated back, since a stall is known only 10 s later."""

    def __init__(self) -> None:
        self.current, self.since = "", 0.0
        self._seconds: dict[str, float] = {}
        # Hears of each spell as it ends: its state, its end, and the start of the next.
        self.on_spell: Callable[[str, float, float], None] | None = None

    def change(self, state: str, began: float) -> None:
        began = max(began, self.since)
        self.resume(state, began, began)

    def resume(self, state: str, gap_from: float, now: float) -> None:
        if self.on_spell:
            self.on_spell(self.current, gap_from, now)
        self._seconds = self._until(gap_from)
        self.current, self.since = state, now

    def figures(self, now: float) -> dict[str, float]:
        return {state: rounded(seconds) for state, seconds in self._until(now).items() if rounded(seconds)}

    def _until(self, now: float) -> dict[str, float]:
        return self._seconds | {self.current: self._seconds.get(self.current, 0.0) + now - self.since}


class LargestProcesses:
    """The largest processes. One that is dropped can only return by outgrowing those that were kept."""

    def __init__(self) -> None:
        self._latest: dict[int, ProcessPeak] = {}  # by PID
        self._replaced: list[ProcessPeak] = []  # their PIDs have been used again

    def add(self, process: Process) -> None:
        peak = -1.0 if process.memory_mib is None else process.memory_mib
        if process.memory_peak_mib is not None and process.memory_peak_mib > peak:
            peak = process.memory_peak_mib
        known = self._latest.get(process.pid)
        if known is not None:
            known_peak, earlier = known
            started, started_before = process.start_time, earlier.start_time
            if started != started_before and started is not None and started_before is not None:
                self._replaced.append(known)
            elif peak <= known_peak and earlier.command is not None and earlier.label == process.label:
                return
            else:
                peak = max(peak, known_peak)
                process = earlier if process.command is None else process
        self._latest[process.pid] = ProcessPeak(peak, process)
        if len(self._latest) + len(self._replaced) > 10 * MAX_PROCESSES:
            kept = self.entries()
            self._replaced = [entry for entry in kept if self._latest.get(entry.process.pid) is not entry]
            self._latest = {
                entry.process.pid: entry for entry in kept if self._latest.get(entry.process.pid) is entry
            }

    def entries(self) -> list[ProcessPeak]:
        """The processes that were kept, largest first."""
        everyone = [*self._replaced, *self._latest.values()]
        return heapq.nlargest(MAX_PROCESSES, everyone, key=lambda entry: entry.peak_mib)


def rounded(value: float) -> float:
    return round(value, 4)
