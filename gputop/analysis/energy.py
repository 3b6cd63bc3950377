"""The one place where readings become joules: for summaries, the dashboard and replay."""

from dataclasses import dataclass
from typing import NamedTuple

_COUNTER_COVERAGE = 0.98  # a counter that missed more of the time than this allows gives way to samples
_SHORTEST_COUNT_S = 0.2  # the counter jumps every 0.1 s, so a shorter span can read several times too much


class EnergyUsed(NamedTuple):
    """An amount of energy, and how it was measured: by the `counter`, or from power `samples`."""

    joules: float
    method: str


class _TimedValue(NamedTuple):
    time: float
    value: float


@dataclass(slots=True)
class Energy:
    """One GPU's running totals by its energy counter and by its power samples. The two are never mixed."""

    counted_j: float = 0.0
    counted_s: float = 0.0
    sampled_j: float = 0.0
    sampled_s: float = 0.0
    _counter: _TimedValue | None = None
    _power: _TimedValue | None = None

    def add(self, now: float, counter_j: float | None, power_w: float | None) -> None:
        """Takes one sample. Power is taken to change evenly between two samples."""
        if counter_j is not None:
            if self._counter and counter_j >= self._counter.value:  # less means that the driver reloaded
                self.counted_j += counter_j - self._counter.value
                self.counted_s += now - self._counter.time
            self._counter = _TimedValue(now, counter_j)
        if power_w is not None and self._power:
            step_s = now - self._power.time
            self.sampled_j += (power_w + self._power.value) / 2 * step_s
            self.sampled_s += step_s
        self._power = None if power_w is None else _TimedValue(now, power_w)

    def skip_gap(self, *, keep_counter: bool = False) -> None:
        """Leaves out the time until the next sample. With `keep_counter`, the counter still spans it."""
        self._power = None
        if not keep_counter:
            self._counter = None

    def __add__(self, other: "Energy") -> "Energy":
        """The totals of two separate stretches of time."""
        return Energy(
            self.counted_j + other.counted_j,
            self.counted_s + other.counted_s,
            self.sampled_j + other.sampled_j,
            self.sampled_s + other.sampled_s,
        )

    def used(self, *, use_counter: bool = True) -> EnergyUsed | None:
        """By the counter where it covers the time, or else by the samples. None if neither does."""
        # A counter that stood still has not been updated yet: no GPU runs on nothing.
        least_s = max(_COUNTER_COVERAGE * self.sampled_s, _SHORTEST_COUNT_S if self.sampled_s else 0)
        if use_counter and self.counted_j and self.counted_s >= least_s:
            return EnergyUsed(self.counted_j, "counter")
        return EnergyUsed(self.sampled_j, "samples") if self.sampled_s else None

    def joules(self) -> float | None:
        used = self.used()
        return used.joules if used else None
