"""The one place where readings become joules: for summaries, the dashboard and replay.

A card's energy is measured in two ways, by its counter and from power samples, and each checks the other.
"""

import dataclasses
import math
from dataclasses import dataclass, field
from typing import NamedTuple

from gputop.analysis import thresholds as limits

_COUNTER_COVERAGE = 0.98  # a counter that missed more of the time than this allows gives way to samples
_COUNTER_LAG_S = 0.2  # the counter jumps every 0.1 s, and is read a moment before the power
_LATEST_S = 1  # a slow driver can hand over a reading this late
_LONGEST_BRIDGE_S = 5  # over missing power readings; a single one is bridged at any interval
_POWER_LAG_S = 0.6  # newer cards give their mean power over the last second
_AGREEMENT = 0.04  # the two were within 0.8% on an H200
_SIGMAS = 3


class EnergyUsed(NamedTuple):
    """An amount of energy, how it was measured (by the `counter`, or from `samples`), and over how long."""

    joules: float
    method: str
    seconds: float


class _CounterReading(NamedTuple):
    """A reading of the counter, with the power and the samples' totals at that moment."""

    time: float
    joules: float
    power_w: float | None
    sampled_j: float
    sampled_s: float


@dataclass(slots=True)
class Energy:
    """One GPU's running totals by its energy counter and by its power samples. The two are never mixed."""

    counted_j: float = 0.0
    counted_s: float = 0.0
    possible_j: float = 0.0  # the most that the card could have used in that time
    sampled_j: float = 0.0
    sampled_s: float = 0.0
    # Over the time that both cover:
    compared_s: float = 0.0
    compared_counted_j: float = 0.0
    compared_sampled_j: float = 0.0
    below_s: float = 0.0  # in which the counter gave less than the power at either end of the step
    variance: float = 0.0  # of `sampled_j`, since the power may have changed at any moment between samples
    dropped: int = 0  # readings of the counter that could not be true

    _low_w: float = field(default=math.inf, init=False)
    _high_w: float = field(default=0.0, init=False)
    _power_w: float | None = field(default=None, init=False)
    _power_at: float = field(default=0.0, init=False)
    _missed: int = field(default=0, init=False)
    _trusted: _CounterReading | None = field(default=None, init=False)
    # The last reading that did not follow from it: a glitch, or the first after the counter restarted.
    _stray: _CounterReading | None = field(default=None, init=False)

    def add(
        self, now: float, counter_j: float | None, power_w: float | None, limit_w: float | None = None
    ) -> None:
        """Takes one sample. Power is taken to change evenly between two readings."""
        if power_w is None:
            self._missed += 1
        else:
            before, step_s = self._power_w, now - self._power_at
            if before is not None and (self._missed <= 1 or step_s <= _LONGEST_BRIDGE_S):
                self.sampled_j += (power_w + before) / 2 * step_s
                self.sampled_s += step_s
                swing_j = (power_w - before) * step_s
                self.variance += swing_j * swing_j / 12
            self._power_w, self._power_at, self._missed = power_w, now, 0
        if counter_j is not None:
            self._add_counter(
                _CounterReading(now, counter_j, power_w, self.sampled_j, self.sampled_s), limit_w
            )

    def skip_gap(self, *, keep_counter: bool = False) -> None:
        """Leaves out the time until the next sample. With `keep_counter`, the counter still spans it."""
        self._power_w = None
        if not keep_counter:
            self._trusted = self._stray = None

    def __add__(self, other: "Energy") -> "Energy":
        """The totals of two separate stretches of time."""
        totals = (total.name for total in dataclasses.fields(self) if total.init)
        both = Energy(*(getattr(self, name) + getattr(other, name) for name in totals))
        both._low_w, both._high_w = min(self._low_w, other._low_w), max(self._high_w, other._high_w)
        return both

    def used(self, *, use_counter: bool = True) -> EnergyUsed | None:
        """By the counter where it is sound and covers the time, or else by the samples. None if neither."""
        # A counter that stood still has not been updated yet: no GPU runs on nothing.
        if use_counter and self.counted_j and (not self.sampled_s or self._counter_is_better()):
            return EnergyUsed(self.counted_j, "counter", self.counted_s)
        return EnergyUsed(self.sampled_j, "samples", self.sampled_s) if self.sampled_s else None

    def joules(self) -> float | None:
        used = self.used()
        return used.joules if used else None

    def counter_share(self) -> float | None:
        """What the counter gave, as a share of what the samples did, if the two disagree."""
        if not self.compared_sampled_j:
            return None
        allowed_j = (
            _AGREEMENT * self.compared_sampled_j
            + _COUNTER_LAG_S * self._high_w
            + _POWER_LAG_S * (self._high_w - self._low_w)
            + self.sampling_error_j()
        )
        disagree = abs(self.compared_counted_j - self.compared_sampled_j) > allowed_j
        return self.compared_counted_j / self.compared_sampled_j if disagree else None

    def counter_is_too_fast(self) -> bool:
        """Whether its total is more than the card can draw, though each step could pass for a late one."""
        return self.counted_j * self.counted_s > self.possible_j * (self.counted_s + _LATEST_S)

    def counter_is_stuck(self) -> bool:
        """Whether it has been read for a while, and has never moved."""
        first = self._trusted
        if first is None or self.counted_j or self.dropped:
            return False
        return self.sampled_s - first.sampled_s > limits.CLEAR_S and self._missed == 0

    def sampling_error_j(self) -> float:
        """How far the samples' total may be out, given how much the power swung between them."""
        return _SIGMAS * math.sqrt(self.variance)

    def _counter_is_better(self) -> bool:
        if self.counted_s < max(_COUNTER_COVERAGE * self.sampled_s - _COUNTER_LAG_S / 2, _COUNTER_LAG_S):
            return False
        if self.counter_is_too_fast():
            return False
        # Samples can miss a burst, so a counter that gives more is believed. One that loses step after
        # step is not.
        loses = (self.counter_share() or 1) < 1 and self.below_s > self.compared_s / 2
        return not loses or self.sampled_s < (1 - _AGREEMENT) * self.counted_s - _COUNTER_LAG_S

    def _add_counter(self, reading: _CounterReading, limit_w: float | None) -> None:
        trusted, stray = self._trusted, self._stray
        if trusted is None:
            self._trusted = reading
            return
        if reading.joules == (stray or trusted).joules:  # it has not been updated yet
            return
        if (power_w := reading.power_w) is not None:
            self._low_w, self._high_w = min(self._low_w, power_w), max(self._high_w, power_w)
        most_w = limits.POWER_OVER_LIMIT * max(limit_w or limits.MOST_POWER_W, self._high_w)
        start = trusted if _is_possible(trusted, reading, most_w) else None
        if stray and _is_possible(stray, reading, most_w):
            start = min(stray, start or stray, key=lambda earlier: _mismatch_j(earlier, reading))
        if start is None:
            self._stray = reading
            self.dropped += 1
        else:
            self._count(start, reading)
            self.possible_j += most_w * (reading.time - start.time)
            self._trusted, self._stray = reading, None

    def _count(self, start: _CounterReading, end: _CounterReading) -> None:
        joules, seconds = end.joules - start.joules, end.time - start.time
        self.counted_j += joules
        self.counted_s += seconds
        sampled_s = end.sampled_s - start.sampled_s
        if (
            start.power_w is not None
            and end.power_w is not None
            and math.isclose(sampled_s, seconds, rel_tol=1e-3)
        ):
            self.compared_s += seconds
            self.compared_counted_j += joules
            self.compared_sampled_j += end.sampled_j - start.sampled_j
            if joules < (1 - _AGREEMENT) * min(start.power_w, end.power_w) * seconds:
                self.below_s += seconds


def _is_possible(start: _CounterReading, end: _CounterReading, most_w: float) -> bool:
    """Whether a card can have used what the counter says, between these two readings."""
    joules, seconds = end.joules - start.joules, end.time - start.time
    least_j = min(limits.LEAST_POWER_W * (seconds - _COUNTER_LAG_S), (end.sampled_j - start.sampled_j) / 2)
    return max(least_j, 0) <= joules <= most_w * (seconds + min(seconds + _COUNTER_LAG_S, _LATEST_S))


def _mismatch_j(start: _CounterReading, end: _CounterReading) -> float:
    return abs(end.joules - start.joules - (end.sampled_j - start.sampled_j))
