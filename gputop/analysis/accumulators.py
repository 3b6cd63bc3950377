"""The running totals behind a summary, each in constant memory."""

import heapq
import math

from gputop.model import Gpu, Process

MAX_PROCESSES = 100  # for each GPU; the largest are kept
_COUNTER_COVERAGE = 0.98  # a counter that missed more of the time than this allows gives way to samples
_SHORTEST_COUNT_S = 0.2  # the counter jumps every 0.1 s, so a shorter span can read several times too much


class Mean:
    """The least, the mean and the most of some readings."""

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

    def figures(self) -> tuple[float, float, float] | tuple[None, None, None]:
        if not self.weight:
            return None, None, None
        return tidy(self.low), tidy(self.total / self.weight), tidy(self.high)


class Energy:
    """Joules by the card's counter and by its power samples, side by side, so that the two never mix."""

    def __init__(self) -> None:
        self.counted_j = self.counted_s = self.sampled_j = self.sampled_s = 0.0
        self.last_counter: tuple[float, float] | None = None
        self.last_power: tuple[float, float] | None = None

    def add(self, gpu: Gpu, now: float) -> None:
        if (joules := gpu.energy_j) is not None:
            if self.last_counter and joules >= self.last_counter[1]:  # less means that the driver reloaded
                self.counted_j += joules - self.last_counter[1]
                self.counted_s += now - self.last_counter[0]
            self.last_counter = now, joules
        if (watts := gpu.power_w) is not None:
            if self.last_power:
                step = now - self.last_power[0]
                self.sampled_j += (watts + self.last_power[1]) / 2 * step
                self.sampled_s += step
            self.last_power = now, watts
        else:
            self.last_power = None

    def figures(self, use_counter: bool) -> tuple[float, str] | tuple[None, None]:
        # A counter that stood still has not been updated yet: no GPU runs on nothing.
        least_s = max(_COUNTER_COVERAGE * self.sampled_s, _SHORTEST_COUNT_S if self.sampled_s else 0)
        if use_counter and self.counted_j and self.counted_s >= least_s:
            return tidy(self.counted_j), "counter"
        return (tidy(self.sampled_j), "samples") if self.sampled_s else (None, None)


class StateTimes:
    """Seconds in each state, from when it began: a stall is known only 10 s later."""

    def __init__(self) -> None:
        self.current, self._since = "", 0.0
        self._seconds: dict[str, float] = {}

    def change(self, state: str, began: float) -> None:
        began = max(began, self._since)
        self.resume(state, began, began)

    def resume(self, state: str, gap_from: float, now: float) -> None:
        self._seconds = self._until(gap_from)
        self.current, self._since = state, now

    def figures(self, now: float) -> dict[str, float]:
        return {state: tidy(seconds) for state, seconds in self._until(now).items() if tidy(seconds)}

    def _until(self, now: float) -> dict[str, float]:
        return self._seconds | {self.current: self._seconds.get(self.current, 0.0) + now - self._since}


class Largest:
    """The largest processes. One that is dropped can only return by outgrowing those that were kept."""

    def __init__(self) -> None:
        self._latest: dict[int, tuple[float, Process]] = {}  # by PID
        self._replaced: list[tuple[float, Process]] = []  # their PIDs have been used again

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
            elif peak <= known_peak and earlier.command is not None:
                return
            else:
                peak = max(peak, known_peak)
                process = earlier if process.command is None else process
        self._latest[process.pid] = peak, process
        if len(self._latest) + len(self._replaced) > 10 * MAX_PROCESSES:
            kept = self.entries()
            self._replaced = [entry for entry in kept if self._latest.get(entry[1].pid) is not entry]
            self._latest = {entry[1].pid: entry for entry in kept if self._latest.get(entry[1].pid) is entry}

    def entries(self) -> list[tuple[float, Process]]:
        """Each with its peak, which is -1 if unknown."""
        everyone = [*self._replaced, *self._latest.values()]
        return heapq.nlargest(MAX_PROCESSES, everyone, key=lambda entry: entry[0])


def tidy(value: float) -> float:
    return round(value, 4)
