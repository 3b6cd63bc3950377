"""Which clock a card has shown that it can hold under load."""

import math
from collections import deque
from typing import NamedTuple

from gputop.analysis import thresholds as limits
from gputop.analysis.locks import is_working, slowed_by
from gputop.model import Gpu

_READING_COVERS_S = 2.5  # at most, as after a pause in watching


class _LoadedClock(NamedTuple):
    """One reading of the clock under load, and whether the card was throttled then."""

    at: float  # in seconds of work: time at rest shows nothing
    mhz: float
    slowed: bool


class SustainedClock:
    """Follows one GPU's clock under load. What its last work showed stands while it is idle."""

    def __init__(self) -> None:
        self.mhz: float | None = None  # the highest that it kept up, since it was last throttled
        self._recent: deque[_LoadedClock] = deque()
        self._worked_s, self._read_at = 0.0, math.inf

    @property
    def ceiling_mhz(self) -> float | None:
        """If power or heat slowed its latest work: the lowest clock that they took it to."""
        return min((reading.mhz for reading in self._recent if reading.slowed), default=None)

    def add(self, gpu: Gpu, now: float) -> None:
        step_s, self._read_at = min(max(0, now - self._read_at), _READING_COVERS_S), now
        if gpu.clock_mhz is None or not is_working(gpu):
            return
        slowed, recent = slowed_by(gpu) is not None, self._recent
        if not slowed and (gpu.utilization or 0) < limits.LIGHT_UTILIZATION:
            return
        worked_s = self._worked_s = self._worked_s + step_s
        recent.append(_LoadedClock(worked_s, gpu.clock_mhz, slowed))
        while len(recent) > 2 and worked_s - recent[1].at >= limits.SWITCH_S:
            recent.popleft()
        if worked_s - recent[0].at >= limits.SWITCH_S:
            lowest = min(reading.mhz for reading in recent)
            self.mhz = lowest if slowed else max(self.mhz or 0, lowest)
