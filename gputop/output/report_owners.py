"""One GPU's memory by owner over any length of time, in a bounded size and with every peak kept."""

import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

from gputop.analysis.memory_full import at_the_spike, most_used_mib
from gputop.analysis.owners import MemorySplit, Owner, memory_split
from gputop.analysis.thresholds import OWNER_SHARE
from gputop.model import Gpu, Process

_POINTS = 4000  # shared among the GPUs
_MOST_POINTS = 1000
_MOST_BANDS = 8
_AT = operator.attrgetter("at")


class OwnerPoint(NamedTuple):
    """The fullest moment of a stretch of time. With no `used_mib`, it is a break."""

    at: float
    used_mib: float | None
    split: MemorySplit = MemorySplit()


class _Fullest(NamedTuple):
    """The fullest sample of the present stretch so far."""

    used_mib: float
    at: float
    gpu: Gpu
    before: Sequence[Process]  # those of the sample before it


class OwnerTrack:
    """One GPU's memory by owner: each sample while they are few, and then the fullest of each stretch."""

    def __init__(self) -> None:
        self.total_mib: float | None = None
        self._points: list[OwnerPoint] = []
        self._stretch_s, self._stretch_end = 0.0, -math.inf
        self._fullest: _Fullest | None = None
        self._before: Sequence[Process] = ()
        self._last_at = 0.0

    def add(self, gpu: Gpu, now: float, after_gap: bool, sharers: int) -> None:
        if now >= self._stretch_end or after_gap:
            self._close_stretch(min(_POINTS // sharers, _MOST_POINTS))
            self._stretch_end = now + self._stretch_s
            self.total_mib = gpu.memory_total_mib or self.total_mib
        used = most_used_mib(gpu)
        if (after_gap or used is None) and self._points and self._points[-1].used_mib is not None:
            self._points.append(OwnerPoint((self._last_at + now) / 2, None))
        if used is not None and (self._fullest is None or used >= self._fullest.used_mib):
            self._fullest = _Fullest(used, now, gpu, self._before)
        self._before, self._last_at = gpu.processes, now

    def points(self) -> list[OwnerPoint]:
        self._close_stretch(_MOST_POINTS)
        return sorted(self._points, key=_AT)

    def owners(self) -> list[Owner]:
        """Those that held the most at some time, in the order in which they came."""
        peaks: dict[str, float] = {}
        named: dict[str, Owner] = {}
        for point in self.points():
            for owner, mib in zip(point.split.owners, point.split.mib, strict=True):
                peaks[owner.key], named[owner.key] = max(mib, peaks.get(owner.key, 0)), owner
        largest = sorted(peaks, key=peaks.__getitem__, reverse=True)[:_MOST_BANDS]
        least = OWNER_SHARE * (self.total_mib or 0)
        return [owner for key, owner in named.items() if key in largest and peaks[key] >= least]

    def _close_stretch(self, limit: int) -> None:
        if self._fullest:
            used, at, gpu, before = self._fullest
            self._points.append(OwnerPoint(at, used, memory_split(at_the_spike(gpu, before))))
            self._fullest = None
        if len(self._points) > limit:
            points = self._points
            self._stretch_s = 2 * (points[-1].at - points[0].at) / limit
            self._points = _halved(points)


def _halved(points: Sequence[OwnerPoint]) -> list[OwnerPoint]:
    """The fuller of each pair of readings. Breaks are thinned only once they are many."""
    breaks = [point for point in points if point.used_mib is None]
    known = [point for point in points if point.used_mib is not None]
    pairs = (known[at : at + 2] for at in range(0, len(known), 2))
    kept = [max(pair, key=lambda point: point.used_mib or 0) for pair in pairs]
    return sorted(kept + (breaks if 4 * len(breaks) < len(points) else breaks[::2]), key=_AT)
