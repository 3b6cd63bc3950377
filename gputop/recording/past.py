"""A recording's charts up to one moment. It is read a stretch at a time, and only where someone looks."""

import itertools
import math
import time
from array import array
from bisect import bisect_left
from collections.abc import Callable
from typing import Any, NamedTuple

from gputop.analysis.history import CHARTED, SPANS_S, History
from gputop.model import Gpu, Process, build, gpu_key
from gputop.recording.timeline import GPU_SAMPLES, SNAPSHOTS, Moment, Timeline

_STRETCH_S = 300
_STRETCHES_KEPT = SPANS_S[-1] // _STRETCH_S + 10
_READING_S = 0.04  # for each picture, so that keys never wait; the rest goes to the backlog
_READ = (*CHARTED, "energy_j")
_MISSING = math.nan


class _Stretch(NamedTuple):
    """A host's snapshots in one stretch of the timeline. All the arrays are of one length."""

    rows: "array[int]"
    positions: "array[float]"
    steps: "array[float]"  # seconds since the snapshot before, or NaN after a gap
    readings: dict[str, dict[str, "array[float]"]]  # by GPU and quantity; energy is what each step used
    finished: bool  # the recording has gone beyond it


class Past(History):
    """One host's history, as it stood at `moment`."""

    def __init__(self, timeline: Timeline, moment: Moment, on_backlog: Callable[[], object]) -> None:
        """`on_backlog` is called when an answer was incomplete. It should see to `catch_up`."""
        super().__init__()
        self._timeline, self._moment, self._on_backlog = timeline, moment, on_backlog
        self._stretches: dict[int, _Stretch] = {}
        self._energy: dict[int, dict[str, float]] = {}  # of each finished stretch, by GPU
        self._occupied: list[int] = []  # the stretches that have snapshots, once someone asks
        self._process_points: dict[tuple[Any, ...], list[tuple[int, float, float]]] = {}
        self._seen_last = timeline.last
        self._backlog: dict[int, None] = {}
        self._allowance_s = _READING_S

    def move_to(self, moment: Moment) -> None:
        self._moment, self._allowance_s, self._backlog = moment, _READING_S, {}
        if self._seen_last != self._timeline.last:
            self._seen_last, self._process_points, self._occupied = self._timeline.last, {}, []
            self._stretches = {n: stretch for n, stretch in self._stretches.items() if stretch.finished}

    def catch_up(self) -> bool:
        """Reads for a short while. True once all that was asked for is there."""
        self._allowance_s = _READING_S
        for number in list(self._backlog):
            if self._allowance_s <= 0:
                return False
            del self._backlog[number]
            self._stretch(number)
        return True

    def series(self, gpu: Gpu, quantity: str, span_s: float, columns: int) -> list[float | None]:
        if columns < 1:
            return []
        step = span_s / columns
        first = int(self._moment.position_s // step) - columns + 1
        positions, steps, values = self._since(first * step, gpu_key(gpu), quantity)
        edges = [bisect_left(positions, (first + column) * step) for column in range(columns)]
        series = []
        for column, (start, stop) in enumerate(itertools.pairwise([*edges, len(values)]), first + 1):
            # A sample stands for the time since the one before, unless nobody watched.
            if start == stop < len(values) and positions[start] - steps[start] < column * step:
                stop += 1
            series.append(_reduce(values[start:stop], peak=quantity == "memory_used_mib"))
        return series

    def energy_j(self, gpu: Gpu) -> float | None:
        key, current = gpu_key(gpu), int(self._moment.position_s // _STRETCH_S)
        if not self._occupied:
            query = "SELECT DISTINCT CAST(position_ms / ? AS INTEGER) FROM snapshot WHERE position_ms >= 0"
            self._occupied = [number for (number,) in self._timeline.query(query, _STRETCH_S * 1000)]
        earlier = [number for number in self._occupied if number < current]
        if [
            number
            for number in (current, *earlier)
            if number not in self._energy and not self._stretch(number)
        ]:
            return None
        *_, latest = self._since(current * _STRETCH_S, key, "energy_j")
        parts = [*latest, *(self._energy.get(number, {}).get(key, _MISSING) for number in earlier)]
        known = [part for part in parts if part == part]
        return sum(known) if known and current in self._stretches else None

    def process_memory(self, gpu: Gpu, process: Process) -> list[tuple[float, float]]:
        key = (self._moment.host, gpu.index, process.pid, process.start_time, process.mig_uuid)
        if key not in self._process_points:
            self._process_points = {key: self._read_process(*key)}
        now = self._moment.position_s
        return [(now - at, mib) for row, at, mib in self._process_points[key] if row <= self._moment.row]

    def frozen(self) -> "Past":
        return self

    def _since(self, position_s: float, key: str, quantity: str) -> tuple["array[float]", ...]:
        """Positions, steps and readings, from the stretch that holds `position_s` up to the moment."""
        numbers = range(
            int(self._moment.position_s // _STRETCH_S), max(int(position_s // _STRETCH_S), 0) - 1, -1
        )
        stretches = list(itertools.takewhile(bool, [self._stretch(number) for number in numbers]))
        positions, steps, values = array("d"), array("f"), array("f")
        for stretch in filter(None, reversed(stretches)):
            if key in stretch.readings:
                stop = bisect_left(stretch.rows, self._moment.row + 1)
                positions += stretch.positions[:stop]
                steps += stretch.steps[:stop]
                values += stretch.readings[key][quantity][:stop]
        return positions, steps, values

    def _stretch(self, number: int) -> _Stretch | None:
        if number in self._stretches:
            return self._stretches[number]
        if self._allowance_s <= 0:
            if not self._backlog:
                self._on_backlog()
            self._backlog[number] = None
            return None
        began = time.monotonic()
        if len(self._stretches) >= _STRETCHES_KEPT:
            middle = (self._moment.position_s - SPANS_S[-1] / 2) / _STRETCH_S
            del self._stretches[max(self._stretches, key=lambda kept: abs(kept - middle))]
        stretch = self._stretches[number] = _read_stretch(self._timeline, self._moment.host, number)
        if stretch.finished:
            used = {key: [j for j in found["energy_j"] if j == j] for key, found in stretch.readings.items()}
            self._energy[number] = {key: sum(joules) for key, joules in used.items() if joules}
        self._allowance_s -= time.monotonic() - began
        return stretch

    def _read_process(self, *key: object) -> list[tuple[int, float, float]]:
        """Each change of its memory: the row, the position and the MiB."""
        memory = self._timeline.reading("process_sample", "memory_mib")
        rows = self._timeline.query(
            f"SELECT snapshot.id, position_ms / 1e3, {memory} "
            f"FROM {SNAPSHOTS} CROSS JOIN process_sample "
            "ON process_sample.id BETWEEN first_process AND first_process + process_count - 1 "
            "WHERE process_count AND host = ? AND +process_id IN (SELECT process.id FROM process JOIN gpu "
            'ON gpu.id = gpu_id WHERE "index" = ? AND pid = ? AND start_time IS ? AND mig_uuid IS ?)',
            *key,
        )
        known = (row for row in rows if row[2] is not None)
        return [next(same) for _, same in itertools.groupby(known, key=lambda row: row[2])]


def _reduce(values: "array[float]", *, peak: bool) -> float | None:
    total = sum(values)
    if total != total:
        values = array("f", [value for value in values if value == value])
        total = sum(values)
    return (max(values) if peak else total / len(values)) if values else None


def _read_stretch(timeline: Timeline, host: str, number: int) -> _Stretch:
    first, last = (timeline.row_at(edge * _STRETCH_S - 0.0005) for edge in (number, number + 1))
    before = timeline.before(first + 1, host) if last > first else None
    # The snapshot before the stretch comes too, to tell what the first step was.
    condition = "WHERE snapshot.id BETWEEN ? AND ? AND host = ? AND lag_ms < 1e14 AND position_ms < 1e14"
    arguments = (before.row if before else first + 1, last, host)
    snapshots = timeline.query(
        "SELECT snapshot.id, position_ms / 1e3, (position_ms - lag_ms) / 1e3, status_id "
        f"FROM {SNAPSHOTS} {condition} ORDER BY 1",
        *arguments,
    )
    fields = ", ".join(timeline.reading("gpu_sample", name) for name in _READ)
    samples = timeline.query(
        f"SELECT snapshot.id, gpu_sample.status_id, {fields} FROM {GPU_SAMPLES} {condition}", *arguments
    )
    with timeline.recording.explained():
        steps = [_MISSING, *itertools.starmap(timeline.step_s, itertools.pairwise(s[2:] for s in snapshots))]
        by_gpu = _by_gpu(timeline, samples, [snapshot[0] for snapshot in snapshots])
    skip = int(before is not None)
    return _Stretch(
        array("q", [snapshot[0] for snapshot in snapshots[skip:]]),
        array("d", [snapshot[1] for snapshot in snapshots[skip:]]),
        array("f", steps[skip : len(snapshots)]),
        {key: _arrays(rows, steps, skip) for key, rows in by_gpu.items()},
        finished=last < timeline.last,
    )


def _by_gpu(timeline: Timeline, samples: list[Any], rows: list[int]) -> dict[str, list[Any]]:
    """Each GPU's sample in each of those snapshots, or a blank one."""
    status = timeline.recording.decoder.gpu_status
    keys = {row: gpu_key(build(Gpu, status(row)[1])) for row in {sample[1] for sample in samples}}
    places = {row: place for place, row in enumerate(rows)}
    by_gpu = {key: [(None,) * (2 + len(_READ))] * len(rows) for key in keys.values()}
    for sample in samples:
        by_gpu[keys[sample[1]]][places[sample[0]]] = sample
    return by_gpu


def _arrays(samples: list[Any], steps: list[float], skip: int) -> dict[str, "array[float]"]:
    _, _, *columns = zip(*samples, strict=True)
    found = {
        name: [_MISSING if value is None else value for value in column]
        for name, column in zip(_READ, columns, strict=True)
    }
    counter = found["energy_j"]
    found["energy_j"] = [
        now - before if step == step and now >= before else power * step
        for before, now, power, step in zip(
            [_MISSING, *counter], counter, found["power_w"], steps, strict=False
        )
    ]
    return {name: array("f", values[skip:]) for name, values in found.items()}
