"""One GPU's readings and states over any length of time, in a bounded size and with every peak kept."""

import heapq
import itertools
import math
import operator
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gputop import states
from gputop.model import Gpu, Snapshot, is_gap, state_age_s
from gputop.output.report_owners import OwnerTrack

CHARTED = (
    "memory_used_mib",
    "power_w",
    "utilization",
    "sm_activity",
    "temperature_c",
    "clock_mhz",
    "memory_clock_mhz",
)
PAGE_POINTS = 12_000  # of one quantity, shared among the GPUs
TEXT_POINTS = 320  # for each GPU: twice the widest chart in text
_SPANS = 4000  # of one kind, likewise
_readings = operator.attrgetter(*CHARTED)


class Point(NamedTuple):
    """The readings of a stretch of time, at its middle. With no samples, it is a break in the line."""

    at: float
    samples: int = 0
    mean: float = 0.0
    low: float = 0.0
    high: float = 0.0


class Span(NamedTuple):
    """A time in one state."""

    length: float
    start: float
    state: str


class Track:
    """One GPU. It keeps each sample while they are few, and then a point for each `stretch_s` seconds."""

    def __init__(self, host: str, index: int, most_points: int) -> None:
        self.host, self.index, self._most_points = host, index, most_points
        self.stretch_s = 0.0  # a power of two, so that all GPUs' stretches line up
        self.owners: OwnerTrack | None = None  # from the first sample that lists a process
        self._points: list[list[Point]] = [[] for _ in CHARTED]
        self._times: list[float] = []
        self._rows: list[tuple[float | None, ...]] = []  # the samples of the present stretch
        self._stretch_end = -math.inf
        self._gaps: list[Span] = []  # heaps, which lose their shortest
        self._problems: list[Span] = []
        self._spans: list[Span] = []
        self._snapshot: Snapshot | None = None
        self._state, self._since, self._now = "", 0.0, 0.0

    def add(self, gpu: Gpu, snapshot: Snapshot, now: float, sharers: int) -> None:
        after_gap = self._snapshot is not None and is_gap(self._snapshot, snapshot)
        if self.owners or gpu.processes:
            self.owners = self.owners or OwnerTrack()
            self.owners.add(gpu, now, after_gap, sharers)
        if self._snapshot is None:
            self._state, self._since = gpu.state, now
        elif after_gap:
            _keep_longest(self._gaps, Span(now - self._now, self._now, "gap"), _SPANS // sharers)
            self._change(gpu.state, self._now, sharers)
            self._since = now
        elif gpu.state != self._state:
            # A state is known only some seconds after it began.
            self._change(gpu.state, max(self._since, now - state_age_s(gpu, snapshot)), sharers)
        self._snapshot, self._now = snapshot, now
        limit = min(self._most_points, PAGE_POINTS // sharers)
        if now >= self._stretch_end or len(self._rows) > limit:
            self._close_stretch()
            self._widen(limit)
            self._stretch_end = (now // self.stretch_s + 1) * self.stretch_s if self.stretch_s else math.inf
        row = _readings(gpu)
        if gpu.memory_spike_mib is not None:
            row = (max(gpu.memory_spike_mib, row[0] or 0), *row[1:])
        self._times.append(now)
        self._rows.append(row)

    def has(self, field: str) -> bool:
        """Whether the GPU ever gave this reading."""
        self._close_stretch()
        return any(point.samples for point in self._points[CHARTED.index(field)])

    def points(self, field: str, stretch_s: float = 0.0) -> list[Point]:
        """In order of time, and one for each `stretch_s` at most. Empty if it never gave this reading."""
        if not self.has(field):
            return []
        points, stretch_s = self._points[CHARTED.index(field)], max(stretch_s, self.stretch_s)
        breaks = [Point(gap.start + gap.length / 2) for gap in self._gaps if gap.length >= stretch_s]
        return sorted((_in_stretches(points, stretch_s) if stretch_s else points) + breaks)

    def spans(self) -> list[Span]:
        """The states that it was in. Problems are exact, and come last; the others may have been merged."""
        return [*self._spans, *self._problems, Span(self._now - self._since, self._since, self._state)]

    def _change(self, state: str, at: float, sharers: int) -> None:
        span = Span(at - self._since, self._since, self._state)
        self._state, self._since = state, at
        if span.state in states.PROBLEMS:
            _keep_longest(self._problems, span, _SPANS // sharers)
            return
        self._spans.append(span)
        if len(self._spans) > _SPANS // sharers:
            self._spans = [_merged(self._spans[at : at + 2]) for at in range(0, len(self._spans), 2)]

    def _close_stretch(self) -> None:
        times = self._times
        for points, values in zip(self._points, zip(*self._rows, strict=True), strict=False):
            if self.stretch_s:
                points.append(_point((times[0] + times[-1]) / 2, values))
            else:
                points += (_point(at, (value,)) for at, value in zip(times, values, strict=True))
        self._times, self._rows = [], []

    def _widen(self, limit: int) -> None:
        while len(first := self._points[0]) > limit:
            if not self.stretch_s:
                steps = sorted(later.at - earlier.at for earlier, later in itertools.pairwise(first))
                self.stretch_s = 2.0 ** math.floor(math.log2(max(steps[len(steps) // 2], 0.001)))
            self.stretch_s *= 2
            self._points = [_in_stretches(points, self.stretch_s) for points in self._points]


def _point(at: float, values: Sequence[float | None]) -> Point:
    known = [value for value in values if value is not None]
    return Point(at, len(known), sum(known) / len(known), min(known), max(known)) if known else Point(at)


def _in_stretches(points: Iterable[Point], stretch_s: float) -> list[Point]:
    return [_joined(list(run)) for _, run in itertools.groupby(points, lambda point: point.at // stretch_s)]


def _joined(points: list[Point]) -> Point:
    known = [point for point in points if point.samples]
    if len(known) < 2:
        return (known or points)[0]
    times, counts, means, lows, highs = zip(*known, strict=True)
    mean = sum(map(operator.mul, counts, means)) / sum(counts)
    return Point((times[0] + times[-1]) / 2, sum(counts), mean, min(lows), max(highs))


def _keep_longest(heap: list[Span], span: Span, limit: int) -> None:
    heapq.heappush(heap, span)
    while len(heap) > limit:
        heapq.heappop(heap)


def _merged(spans: Sequence[Span]) -> Span:
    """Takes the state of the longest, and as much time as they all did, so that it never fills a gap."""
    longest, total = max(spans), sum(span.length for span in spans)
    touching = spans[-1].start + spans[-1].length - spans[0].start < total * 1.01
    return Span(total, spans[0].start, longest.state) if touching else longest
