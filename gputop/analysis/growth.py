"""Tells steady growth of a process's memory from allocating once, and from ups and downs."""

import itertools
import math

from gputop.analysis import thresholds as limits

_STEPS_KEPT = 12


class Growth:
    """Keeps the last few steps up. A step counts only if it is larger than the recent swings down."""

    __slots__ = ("_floor", "_high", "_rate", "_rate_until", "_steps", "_swing", "_swing_at", "_watched_from")

    def __init__(self, now: float, mib: float) -> None:
        self._watched_from = self._swing_at = now
        self._floor = self._high = mib
        self._swing = self._rate = 0.0
        self._rate_until = -math.inf
        self._steps: tuple[tuple[float, float], ...] = ()  # when, and the level that it reached

    def add(self, now: float, mib: float) -> None:
        """Takes a reading that differs from the one before."""
        if self._swing and now - self._swing_at > limits.GROWTH_SWING_S:
            self._swing, self._high = 0.0, mib
            if self._steps and mib < self._steps[-1][1]:
                self._start_from(mib)
        if mib < self._high:
            if self._high - mib >= self._swing / 2:
                self._swing, self._swing_at = max(self._swing, self._high - mib), now
            if mib < (self._steps[0][1] - self._swing / 2 if self._steps else self._floor):
                self._start_from(mib)
            return
        self._high = mib
        at, level = self._steps[-1] if self._steps else (-math.inf, self._floor)
        if now - at >= limits.GROWTH_SPACING_S and mib - level >= max(limits.GROWTH_STEP_MIB, self._swing):
            self._steps = (*self._steps[1 - _STEPS_KEPT :], (now, mib))
            if len(self._steps) >= limits.GROWTH_STEPS:
                self._measure(now)

    def rate(self, now: float) -> tuple[float | None, float]:
        """MiB a second (None while it is too soon to say), and until when that holds if nothing changes."""
        if now < self._rate_until:
            return self._rate, self._rate_until
        known_at = self._watched_from + limits.GROWTH_S
        return (None, known_at) if now < known_at else (0.0, math.inf)

    def _start_from(self, mib: float) -> None:
        self._floor, self._steps, self._rate_until = mib, (), -math.inf

    def _measure(self, now: float) -> None:
        pairs = itertools.pairwise(self._steps)
        rises = [(mib - before, at - then) for (then, before), (at, mib) in pairs]
        patience = limits.GROWTH_PATIENCE * sorted(pause for _, pause in rises)[(len(rises) - 1) // 2]
        climb = list(itertools.takewhile(lambda rise: rise[1] <= patience, reversed(rises)))
        if len(climb) + 1 < limits.GROWTH_STEPS or sum(pause for _, pause in climb) < limits.GROWTH_S:
            return
        climb.remove(max(climb))  # one large allocation amid a slow leak would swamp its rate
        self._rate = round(sum(mib for mib, _ in climb) / sum(pause for _, pause in climb), 6)
        self._rate_until = now + patience
