"""Five minutes of one host's charted readings, read from a recording into arrays."""

import copy
import itertools
import math
from array import array
from bisect import bisect_left, bisect_right
from typing import Any, NamedTuple

from gputop.analysis.energy import Energy
from gputop.analysis.history import CHARTED, summed_up
from gputop.model import Gpu, build, gpu_key
from gputop.recording.timeline import GPU_SAMPLES, SNAPSHOTS, Timeline

STRETCH_S = 300
BUCKET_S = 20
MISSING = math.nan
_READ = (*CHARTED, "energy_j")
_FOR_ENERGY = ("energy_j", "power_w", "power_limit_w")  # as `Energy.add` takes them


class Points(NamedTuple):
    """One quantity's readings on one GPU, as parallel arrays."""

    positions: "array[float]"
    steps: "array[float]"  # seconds since the snapshot before, or MISSING after a gap
    values: "array[float]"

    @classmethod
    def none(cls) -> "Points":
        return cls(array("d"), array("f"), array("f"))


class Stretch:
    """The readings of one host in the `number`th five minutes of a recording."""

    def __init__(self, timeline: Timeline, host: str, number: int) -> None:
        first, last = (timeline.row_before(edge * STRETCH_S) for edge in (number, number + 1))
        self.finished = last < timeline.last  # the recording has gone beyond it
        # The snapshot before the stretch comes too, to tell what the first step was.
        before = timeline.before(first + 1, host) if last > first else None
        snapshots, samples = _read(timeline, host, before.row if before else first + 1, last)
        rows, skip = [snapshot[0] for snapshot in snapshots], int(before is not None)
        with timeline.recording.explained():
            pairs = itertools.pairwise(snapshot[2:] for snapshot in snapshots)
            steps = [MISSING, *itertools.starmap(timeline.step_s, pairs)][: len(rows)]
            by_gpu = _by_gpu(timeline, samples, rows)
        self._rows = array("q", rows[skip:])
        self._positions = array("d", [snapshot[1] for snapshot in snapshots[skip:]])
        self._monotonic = array("d", [snapshot[2] for snapshot in snapshots[skip:]])
        self._steps = array("f", steps)
        self._skip = skip  # the steps and the readings begin with the snapshot before
        self._readings = {key: _arrays(own) for key, own in by_gpu.items()}
        self._buckets: dict[tuple[str, str, int], Points] = {}

    def points(self, key: str, quantity: str, last_row: int) -> Points:
        """A GPU's readings up to a row."""
        if key not in self._readings:
            return Points.none()
        stop = bisect_right(self._rows, last_row)
        own = slice(self._skip, self._skip + stop)
        return Points(self._positions[:stop], self._steps[own], self._readings[key][quantity][own])

    def buckets(self, key: str, quantity: str, last_row: int) -> Points:
        """The same, with a point for every BUCKET_S seconds."""
        wanted = (key, quantity, bisect_right(self._rows, last_row))
        found = self._buckets.get(wanted)
        if found is None:
            found = _in_buckets(self.points(key, quantity, last_row), quantity)
            if wanted[2] == len(self._rows):
                self._buckets[wanted] = found
        return found

    def energy(self, key: str, last_row: int, before: Energy | None) -> Energy:
        """What a GPU has used up to a row, going on from its totals at the start of the stretch."""
        energy = copy.copy(before) if before else Energy()
        if key not in self._readings:
            energy.skip_gap()
            return energy
        own = slice(self._skip, self._skip + bisect_right(self._rows, last_row))
        columns = ([one if one == one else None for one in self._readings[key][n][own]] for n in _FOR_ENERGY)
        for now, step, *readings in zip(self._monotonic, self._steps[own], *columns, strict=False):
            if math.isnan(step):
                energy.skip_gap()
            energy.add(now, *readings)
        return energy

    def energies(self, last_row: int, before: dict[str, Energy]) -> dict[str, Energy]:
        """The same for every GPU."""
        return {key: self.energy(key, last_row, before.get(key)) for key in {*self._readings, *before}}


def _in_buckets(points: Points, quantity: str) -> Points:
    positions, steps, values = points
    buckets, start = Points.none(), 0
    while start < len(values):
        stop = bisect_left(positions, (positions[start] // BUCKET_S + 1) * BUCKET_S, start + 1)
        value = summed_up(values[start:stop], quantity)
        buckets.positions.append(positions[start])
        buckets.steps.append(steps[start])
        buckets.values.append(MISSING if value is None else value)
        start = stop
    return buckets


def _read(timeline: Timeline, host: str, first: int, last: int) -> tuple[list[Any], list[Any]]:
    """The host's snapshots in those rows, and their GPUs' samples."""
    condition = "WHERE snapshot.id BETWEEN ? AND ? AND host = ? AND lag_ms < 1e14 AND position_ms < 1e14"
    clocks = "position_ms / 1e3, (position_ms - lag_ms) / 1e3"
    readings = ", ".join(timeline.reading("gpu_sample", name) for name in _READ)
    snapshots = f"SELECT snapshot.id, {clocks}, status_id FROM {SNAPSHOTS} {condition} ORDER BY 1"
    samples = f"SELECT snapshot.id, gpu_sample.status_id, {readings} FROM {GPU_SAMPLES} {condition}"
    return timeline.query(snapshots, first, last, host), timeline.query(samples, first, last, host)


def _by_gpu(timeline: Timeline, samples: list[Any], rows: list[int]) -> dict[str, list[Any]]:
    """Each GPU's sample and power limit in each of those snapshots, or blanks."""
    status = timeline.recording.decoder.gpu_status
    gpus = {row: build(Gpu, status(row)[1]) for row in {sample[1] for sample in samples}}
    keys = {row: gpu_key(gpu) for row, gpu in gpus.items()}
    places = {row: place for place, row in enumerate(rows)}
    by_gpu: dict[str, list[Any]] = {key: [(None,) * (3 + len(_READ))] * len(rows) for key in keys.values()}
    for sample in samples:
        by_gpu[keys[sample[1]]][places[sample[0]]] = (*sample, gpus[sample[1]].power_limit_w)
    return by_gpu


def _arrays(samples: list[Any]) -> dict[str, "array[float]"]:
    """One GPU's readings, by name. The energy counter is too large for single precision."""
    _, _, *columns = zip(*samples, strict=True)
    return {
        name: array("d" if name == "energy_j" else "f", [MISSING if one is None else one for one in column])
        for name, column in zip((*_READ, "power_limit_w"), columns, strict=True)
    }
