"""A recording's charts up to one moment. It is read a stretch at a time, and only where someone looks."""

import itertools
import math
import time
from bisect import bisect_left
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

from gputop.analysis.energy import Energy
from gputop.analysis.history import SPANS_S, History, summed_up
from gputop.analysis.owners import MemorySplit, SplitChange, fullest_of_runs, memory_split, split_columns
from gputop.model import Gpu, Process, gpu_key
from gputop.recording.splits import read_splits
from gputop.recording.stretch import BUCKET_S, STRETCH_S, Points, Stretch
from gputop.recording.timeline import SNAPSHOTS, Moment, Timeline

_STRETCHES_KEPT = SPANS_S[-1] // STRETCH_S + 10
_PROCESS_POINTS = 120
_LONGEST_EXACT_SPAN_S, _SPLIT_BUCKET_S = 3600, 150  # longer charts of owners are thinned to this
_READING_S = 0.04  # for each picture, so that keys never wait; the rest goes to the backlog


class Past(History):
    """One host's history, as it stood at `moment`."""

    def __init__(self, timeline: Timeline, moment: Moment, on_backlog: Callable[[], object]) -> None:
        """`on_backlog` is called when an answer was incomplete. It should see to `catch_up`."""
        super().__init__()
        self._timeline, self._moment, self._on_backlog = timeline, moment, on_backlog
        self._stretches: dict[int, Stretch] = {}
        self._energy: dict[int, dict[str, Energy]] = {}  # by GPU, up to the end of each finished stretch
        self._occupied: list[int] = []  # the stretches that have snapshots, once someone asks
        self._process_points: dict[tuple[Any, ...], list[tuple[int, float, float]]] = {}
        self._splits: dict[int, list[SplitChange]] = {}  # by stretch, for one GPU at a time
        self._splits_of: tuple[int, bool] | None = None  # that GPU, and whether they are thinned
        self._seen_last = timeline.last
        self._backlog: dict[tuple[Callable[[int], object], int], None] = {}
        self._allowance_s = _READING_S

    def move_to(self, moment: Moment) -> None:
        self._moment, self._allowance_s, self._backlog = moment, _READING_S, {}
        if self._seen_last != self._timeline.last:
            self._seen_last, self._process_points, self._occupied = self._timeline.last, {}, []
            self._stretches = {n: stretch for n, stretch in self._stretches.items() if stretch.finished}
            self._splits = {n: changes for n, changes in self._splits.items() if n in self._stretches}

    def catch_up(self) -> bool:
        """Reads for a short while. True once all that was asked for is there."""
        self._allowance_s = _READING_S
        for read, number in list(self._backlog):
            if self._allowance_s <= 0:
                return False
            del self._backlog[read, number]
            read(number)
        return True

    def series(self, gpu: Gpu, quantity: str, span_s: float, columns: int) -> list[float | None]:
        if columns < 1:
            return []
        step = span_s / columns
        first = int(self._moment.position_s // step) - columns + 1
        positions, steps, values = self._since(
            first * step, gpu_key(gpu), quantity, coarse=step >= 2 * BUCKET_S
        )
        edges = [bisect_left(positions, (first + column) * step) for column in range(columns)]
        series = []
        for column, (start, stop) in enumerate(itertools.pairwise([*edges, len(values)]), first + 1):
            # A sample stands for the time since the one before, unless nobody watched.
            if start == stop < len(values) and positions[start] - steps[start] < column * step:
                stop += 1
            series.append(summed_up(values[start:stop], quantity))
        return series

    def splits(self, gpu: Gpu, span_s: float, columns: int) -> Sequence[MemorySplit | None]:
        if columns < 1:
            return []
        now, step = self._moment.position_s, span_s / columns
        start = (now // step - columns + 1) * step
        if self._splits_of != (wanted := (gpu.index, span_s > _LONGEST_EXACT_SPAN_S)):
            self._splits_of, self._splits = wanted, {}
        numbers = range(int(now // STRETCH_S), max(int(start // STRETCH_S), 0) - 1, -1)
        if len(self._splits) > 2 * len(numbers) + 2:
            self._splits = {number: self._splits[number] for number in numbers if number in self._splits}
        stretches = list(map(self._stretch_of_splits, numbers))
        read = list(itertools.takewhile(lambda changes: changes is not None, stretches))
        changes = sorted((one for part in read for one in part or () if one.at < now), key=itemgetter(0))
        changes.append(SplitChange(now, memory_split(gpu.processes)))
        known_from = -math.inf if len(read) == len(numbers) else (numbers[0] + 1 - len(read)) * STRETCH_S
        splits = split_columns(changes, ((start + n * step, start + (n + 1) * step) for n in range(columns)))
        return [split if start + n * step >= known_from else None for n, split in enumerate(splits)]

    def energy_j(self, gpu: Gpu) -> float | None:
        key, current = gpu_key(gpu), int(self._moment.position_s // STRETCH_S)
        if not self._occupied:
            query = "SELECT DISTINCT CAST(position_ms / ? AS INTEGER) FROM snapshot WHERE position_ms >= 0"
            self._occupied = [number for (number,) in self._timeline.query(query, STRETCH_S * 1000)]
        latest = self._stretch(current)
        earlier = [number for number in self._occupied if number < current]
        unread = [number for number in earlier if number not in self._energy and not self._add_up(number)]
        if unread or latest is None:
            return None
        before = self._energy[earlier[-1]].get(key) if earlier else None
        return latest.energy(key, self._moment.row, before).joules()

    def process_memory(self, gpu: Gpu, process: Process) -> list[tuple[float, float]]:
        key = (self._moment.host, gpu.index, process.pid, process.start_time, process.mig_uuid)
        if key not in self._process_points:
            self._process_points = {key: self._read_process(*key)}
        now = self._moment.position_s
        changes = self._process_points[key]
        changes = changes[: bisect_left(changes, (self._moment.row + 1,))]
        if len(changes) > _PROCESS_POINTS:  # keep both ends, and the peak of each run between
            run = len(changes) // _PROCESS_POINTS + 1
            runs = (changes[start : start + run] for start in range(0, len(changes), run))
            changes = [changes[0], *(max(part, key=itemgetter(2)) for part in runs), changes[-1]]
        return [(now - at, mib) for _, at, mib in changes]

    def frozen(self) -> "Past":
        return self

    def _since(self, position_s: float, key: str, quantity: str, *, coarse: bool) -> Points:
        """From the stretch that holds `position_s` up to the moment, or as far back as has been read."""
        oldest, newest = (max(int(edge // STRETCH_S), 0) for edge in (position_s, self._moment.position_s))
        read = itertools.takewhile(bool, [self._stretch(number) for number in range(newest, oldest - 1, -1)])
        positions, steps, values = points = Points.none()
        for stretch in filter(None, reversed(list(read))):
            part = (stretch.buckets if coarse else stretch.points)(key, quantity, self._moment.row)
            positions += part.positions
            steps += part.steps
            values += part.values
        return points

    def _stretch(self, number: int) -> Stretch | None:
        if number in self._stretches:
            return self._stretches[number]
        if self._put_off(self._stretch, number):
            return None
        began = time.monotonic()
        if len(self._stretches) >= _STRETCHES_KEPT:
            middle = (self._moment.position_s - SPANS_S[-1] / 2) / STRETCH_S
            del self._stretches[max(self._stretches, key=lambda kept: abs(kept - middle))]
        stretch = self._stretches[number] = Stretch(self._timeline, self._moment.host, number)
        self._allowance_s -= time.monotonic() - began
        return stretch

    def _add_up(self, number: int) -> bool:
        """Carries the energy through a stretch. They come in order, so each step is judged as in a report."""
        if self._put_off(self._add_up, number) or not (stretch := self._stretch(number)):
            return False
        began, place = time.monotonic(), bisect_left(self._occupied, number)
        before = self._energy.get(self._occupied[place - 1]) if place else {}
        if before is not None:
            self._energy[number] = stretch.energies(self._timeline.last, before)
        self._allowance_s -= time.monotonic() - began
        return before is not None

    def _stretch_of_splits(self, number: int) -> list[SplitChange] | None:
        if (
            number not in self._splits
            and self._splits_of
            and not self._put_off(self._stretch_of_splits, number)
        ):
            began, (index, thinned) = time.monotonic(), self._splits_of
            changes = read_splits(self._timeline, self._moment.host, index, number)
            self._splits[number] = fullest_of_runs(changes, _SPLIT_BUCKET_S) if thinned else changes
            self._allowance_s -= time.monotonic() - began
        return self._splits.get(number)

    def _put_off(self, read: Callable[[int], object], number: int) -> bool:
        """Whether this picture's time for reading is used up, in which case the stretch joins the backlog."""
        if self._allowance_s > 0:
            return False
        if not self._backlog:
            self._on_backlog()
        self._backlog[read, number] = None
        return True

    def _read_process(self, *key: object) -> list[tuple[int, float, float]]:
        """Each change of its memory: the row, the position and the MiB."""
        memory = self._timeline.reading("process_sample", "memory_mib")
        rows = self._timeline.query(
            f"SELECT snapshot.id, position_ms / 1e3, {memory} "
            f"FROM {SNAPSHOTS} CROSS JOIN process_sample "
            "ON process_sample.id BETWEEN first_process AND first_process + process_count - 1 "
            "WHERE process_count AND host = ? AND +process_id IN (SELECT process.id FROM process JOIN gpu "
            'ON gpu.id = gpu_id WHERE "index" = ? AND pid = ? AND start_time IS ? AND mig_uuid IS ?) '
            "ORDER BY 1",
            *key,
        )
        known = (row for row in rows if row[2] is not None)
        return [next(same) for _, same in itertools.groupby(known, key=itemgetter(2))]
