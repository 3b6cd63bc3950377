"""What a report draws: any length of snapshots, thinned to a bounded size with every peak kept."""

import heapq
import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeVar

from gputop import states
from gputop.model import Event, Gpu, Snapshot, is_gap, state_age_s

CHARTED = (
    "memory_used_mib",
    "power_w",
    "utilization",
    "sm_activity",
    "temperature_c",
    "clock_mhz",
    "memory_clock_mhz",
)
MAX_GPUS = 64
MAX_EVENTS = 500  # of the grave ones, and as many of the others
_POINTS = 20_000  # of one quantity, shared among the GPUs
_BATCH = 64  # samples that wait to be thinned together, which is faster; a power of two
_SPANS = 4000  # of one kind, likewise
_readings = operator.attrgetter(*CHARTED)
_value = operator.itemgetter(1)

_Item = TypeVar("_Item")
Point = tuple[float, float | None]


class Span(NamedTuple):
    length: float
    start: float
    state: str


class Mark(NamedTuple):
    at: float
    host: str
    event: Event
    grave: bool


class Overview:
    """Times are the file's, except that they run on where its clock went back."""

    def __init__(self) -> None:
        self._tracks: dict[tuple[str, int], Track] = {}
        self._clocks: dict[str, tuple[Snapshot, float]] = {}
        self._marks: dict[bool, list[Mark]] = {True: [], False: []}
        self.event_count = 0
        self.start, self.end = float("inf"), float("-inf")
        self.clock_went_back = self.demo = False

    def add(self, snapshot: Snapshot) -> None:
        host = snapshot.host
        last, shift = self._clocks.get(host) or (snapshot, 0.0)
        if snapshot.time < last.time:
            shift += last.time - snapshot.time + (last.interval_s or 0)
            self.clock_went_back = True
        self._clocks[host] = snapshot, shift
        now = snapshot.time + shift
        if now < self.start:
            self.start, self.demo = now, snapshot.demo
        if now > self.end:
            self.end = now
        for gpu in snapshot.gpus:
            if track := self._tracks.get((host, gpu.index)) or self._admit(snapshot, gpu):
                track.add(gpu, snapshot, now, len(self._tracks))
                if track.unannounced and gpu.state in states.PROBLEMS and not gpu.state_unconfirmed:
                    self._mark_first_problem(track, gpu, snapshot)
        for event in snapshot.events:
            self._mark(event, snapshot, now)

    def tracks(self) -> list["Track"]:
        return [self._tracks[key] for key in sorted(self._tracks)]

    def marks(self) -> list[Mark]:
        return sorted(self._marks[True] + self._marks[False], key=operator.attrgetter("at"))

    def _admit(self, snapshot: Snapshot, gpu: Gpu) -> "Track | None":
        if len(self._tracks) >= MAX_GPUS:
            return None
        return self._tracks.setdefault((snapshot.host, gpu.index), Track(snapshot.host, gpu.index))

    def _mark_first_problem(self, track: "Track", gpu: Gpu, snapshot: Snapshot) -> None:
        """No event tells of it, since it was there before the file began."""
        track.unannounced = False
        text = f"Already {gpu.state}" + (f": {gpu.reason}" if gpu.reason else "")
        self._mark(Event(snapshot.time, "state", text, gpu.index, gpu.uuid), snapshot, track.since)

    def _mark(self, event: Event, snapshot: Snapshot, now: float) -> None:
        self.event_count += 1
        troubled = any(g.index == event.gpu_index and g.state in states.PROBLEMS for g in snapshot.gpus)
        grave = event.kind in ("xid", "lock") or (event.kind == "state" and troubled)
        if len(self._marks[grave]) < MAX_EVENTS:
            self._marks[grave].append(Mark(now, snapshot.host, event, grave))


class Track:
    """One GPU. Each run of `_stride` samples leaves its lowest and its highest, and the stride doubles."""

    def __init__(self, host: str, index: int) -> None:
        self.host, self.index = host, index
        self.unannounced = True  # still in its first state
        self._points: list[list[Point]] = [[] for _ in CHARTED]
        self._times: list[float] = []
        self._rows: list[tuple[float | None, ...]] = []
        self._stride, self._batch = 2, _BATCH
        self._gaps: list[Span] = []  # heaps, which lose their shortest
        self._problems: list[Span] = []
        self._spans: list[Span] = []
        self._snapshot: Snapshot | None = None
        self._state, self.since, self._now = "", 0.0, 0.0

    @property
    def thinned(self) -> bool:
        return self._stride > 2

    def add(self, gpu: Gpu, snapshot: Snapshot, now: float, sharers: int) -> None:
        if self._snapshot is None:
            self._state, self.since = gpu.state, now
        elif is_gap(self._snapshot, snapshot):
            _keep_longest(self._gaps, Span(now - self._now, self._now, "gap"), _SPANS // sharers)
            self._change(gpu.state, self._now, sharers)
            self.since = now
        elif gpu.state != self._state:
            # A state is known only some seconds after it began.
            self._change(gpu.state, max(self.since, now - state_age_s(gpu, snapshot)), sharers)
        self._snapshot, self._now = snapshot, now
        row = _readings(gpu)
        if gpu.memory_spike_mib is not None:
            row = (max(gpu.memory_spike_mib, row[0] or 0), *row[1:])
        self._times.append(now)
        self._rows.append(row)
        if len(self._rows) >= self._batch:
            self._reduce(sharers)

    def points(self, field: str) -> list[Point]:
        """In order of time. A value of None breaks the line. Empty if the GPU never gave this reading."""
        self._reduce(1)
        points = self._points[CHARTED.index(field)]
        if all(value is None for _, value in points):
            return []
        breaks: list[Point] = [(gap.start + gap.length / 2, None) for gap in self._gaps]
        return sorted(points + breaks, key=operator.itemgetter(0))

    def spans(self) -> list[Span]:
        """The states that it was in. Problems are exact, and come last; the others may have been merged."""
        return [*self._spans, *self._problems, Span(self._now - self.since, self.since, self._state)]

    def _change(self, state: str, at: float, sharers: int) -> None:
        span = Span(at - self.since, self.since, self._state)
        self.unannounced &= state == self._state
        self._state, self.since = state, at
        if span.state in states.PROBLEMS:
            _keep_longest(self._problems, span, _SPANS // sharers)
            return
        self._spans.append(span)
        if len(self._spans) > _SPANS // sharers:
            self._spans = [_merged(pair) for pair in _batches(self._spans, 2)]

    def _reduce(self, sharers: int) -> None:
        for points, values in zip(self._points, zip(*self._rows, strict=True), strict=False):
            if None not in values:
                points += _extremes_of_runs(self._times, values, self._stride)
            elif values.count(None) < len(values):
                for run in _batches(list(zip(self._times, values, strict=True)), self._stride):
                    points += _extremes(run) if self.thinned else run
            elif points and points[-1][1] is not None:
                points.append((self._times[0], None))
        self._times, self._rows = [], []
        if max(map(len, self._points)) > _POINTS // sharers:
            self._stride *= 2
            self._batch = max(_BATCH, self._stride)
            self._points = [[p for run in _batches(old, 4) for p in _extremes(run)] for old in self._points]


def thin(points: Sequence[Point], limit: int) -> list[Point]:
    """About `limit` points, with the peaks, the troughs and the breaks that are wide enough to see."""
    width = (points[-1][0] - points[0][0]) * 2 / limit if points else 0
    kept: list[Point] = []
    run: list[Point] = []
    for position, point in enumerate(points):
        neighbours = points[max(0, position - 1) : position + 2]
        is_break = point[1] is None and neighbours[-1][0] - neighbours[0][0] > width / 2
        if run and (is_break or point[0] - run[0][0] >= width):
            kept, run = kept + _extremes(run), []
        (kept if is_break else run).append(point)
    return kept + _extremes(run)


def _extremes(points: Sequence[Point]) -> list[Point]:
    known = [point for point in points if point[1] is not None]
    if len(known) <= 2:
        return known or list(points[:1])
    low, high = min(known, key=_value), max(reversed(known), key=_value)
    return [low, high] if low[0] <= high[0] else [high, low]


def _extremes_of_runs(times: list[float], values: tuple[float, ...], stride: int) -> Iterator[Point]:
    """`_extremes` of each run, but fast, for values that are all known."""
    if stride == 2:
        yield from zip(times, values, strict=True)
        return
    for start in range(0, len(values), stride):
        run = values[start : start + stride]
        low, high = run.index(min(run)), run.index(max(run))
        if low == high:  # a level run needs both its ends
            high = len(run) - 1
        first, second = (low, high) if low < high else (high, low)
        yield times[start + first], run[first]
        yield times[start + second], run[second]


def _keep_longest(heap: list[Span], span: Span, limit: int) -> None:
    heapq.heappush(heap, span)
    while len(heap) > limit:
        heapq.heappop(heap)


def _merged(spans: Sequence[Span]) -> Span:
    """Takes the state of the longest, and as much time as they all did, so that it never fills a gap."""
    longest, total = max(spans), sum(span.length for span in spans)
    touching = spans[-1].start + spans[-1].length - spans[0].start < total * 1.01
    return Span(total, spans[0].start, longest.state) if touching else longest


def _batches(items: Sequence[_Item], size: int) -> Iterator[Sequence[_Item]]:
    return (items[start : start + size] for start in range(0, len(items), size))
