"""Tells steady growth of a process's memory from allocating once, and from ups and downs."""

import itertools
import math
from typing import NamedTuple

from gputop.analysis import thresholds as limits

_STEPS_KEPT = 12


class _Rise(NamedTuple):
    """One step up of a process's memory."""

    mib: float
    pause_s: float  # since the rise before


class Growth:
    """The last few rises of one process's memory. One counts only if it is larger than the recent falls."""

    __slots__ = (
        "_fall", "_fell_at", "_floor", "_high", "_mib", "_rate", "_rate_until", "_steps", "_swing",
        "_watched_from",
    )  # fmt: skip

    def __init__(self, now: float, mib: float) -> None:
        self._watched_from = self._fell_at = now
        self._floor = self._high = self._mib = mib
        self._fall = self._swing = 0.0  # the largest recent fall, and the largest that has happened twice
        self._rate, self._rate_until = 0.0, -math.inf
        self._steps: tuple[tuple[float, float], ...] = ()  # when, and the level that it reached

    def add(self, now: float, mib: float) -> None:
        """Takes a reading that differs from the one before."""
        before, self._mib = self._mib, mib
        if self._fall and now - self._fell_at > limits.GROWTH_SWING_S:
            self._fall = self._swing = 0.0
            if before < self._high:
                self._start_from(before)
        if mib < before:
            self._go_down(now, mib)
            return
        self._high = max(self._high, mib)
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

    def _go_down(self, now: float, mib: float) -> None:
        fall = self._high - mib
        if 2 * fall >= self._fall:
            self._fell_at = now
        self._swing, self._fall = max(self._swing, min(fall, self._fall)), max(self._fall, fall)
        if mib <= self._floor or fall > 2 * self._swing:
            self._start_from(mib)

    def _start_from(self, mib: float) -> None:
        self._floor = self._high = mib
        self._steps, self._rate_until = (), -math.inf

    def _measure(self, now: float) -> None:
        pairs = itertools.pairwise(self._steps)
        rises = [_Rise(mib - before, at - then) for (then, before), (at, mib) in pairs]
        patience = limits.GROWTH_PATIENCE * sorted(pause for _, pause in rises)[(len(rises) - 1) // 2]
        climb = list(itertools.takewhile(lambda rise: rise.pause_s <= patience, reversed(rises)))
        if len(climb) + 1 < limits.GROWTH_STEPS or sum(pause for _, pause in climb) < limits.GROWTH_S:
            return
        climb.remove(max(climb))  # one large allocation amid a slow leak would swamp its rate
        self._rate = round(sum(mib for mib, _ in climb) / sum(pause for _, pause in climb), 6)
        self._rate_until = now + patience
