"""Gathers a CSV log's samples into rounds, in which each GPU of a host appears once."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from gputop.sources.logs.columns import MEMORY_FREE
from gputop.sources.logs.gpu_count import GpuCount
from gputop.sources.logs.layout import LogLayout, LogSample
from gputop.sources.logs.notes import LogError, Notes
from gputop.sources.logs.reader import MAX_GPUS, too_many_gpus
from gputop.sources.logs.timeline import Draft, HostTimeline, Round
from gputop.sources.logs.times import LogTime

_LONGEST_ROUND_S = 5
_AT_ONCE_S = 0.05


class _MemoryPeak(NamedTuple):
    """The most memory that a GPU has used, and the driver's reserve at that moment."""

    used_mib: float
    reserved_mib: float


class HostRounds:
    """One host's samples on their way to snapshots.

    `interval_s` is for samples that have no time. `gpu_numbers` counts the GPUs of all hosts.
    """

    def __init__(self, name: str, interval_s: float, gpu_numbers: Iterator[int], notes: Notes) -> None:
        self._gpu_numbers, self._notes = gpu_numbers, notes
        self._untimed = (LogTime(number * interval_s, number * interval_s) for number in itertools.count())
        self._timeline = HostTimeline(name, notes)
        self._numbers: dict[str, int] = {}  # of GPUs that the log tells apart by some text
        self._uuids: dict[int, str | None] = {}
        self._peaks: dict[int, _MemoryPeak] = {}  # by GPU
        self._round: Round | None = None
        self._last_index, self._last_wall = 0, 0.0  # of the sample before

    def add(self, sample: LogSample, layout: LogLayout, in_turn: GpuCount | None) -> Draft | None:
        """`in_turn` is for a log in which no column names the GPU."""
        row, time, _, index, values = sample
        round, done = self._round, None
        step = abs(time.wall - self._last_wall) if time else 0
        if in_turn:
            if round and step > in_turn.pause_s and len(round.gpus) < in_turn.gpus:
                for _ in round.gpus:
                    self._notes.tally(
                        "Skipped {} of rounds that lack a GPU, unknown which", "row", round.line
                    )
                round = None
            index, step = len(round.gpus) % in_turn.gpus if round else 0, 0
        elif isinstance(index, str):
            index = self._numbers.setdefault(index, len(self._numbers))
        starts_over = index < self._last_index and (step > _AT_ONCE_S or not time)
        if round is None or index in round.gpus or step > _LONGEST_ROUND_S or starts_over:
            self._timeline.times = layout.times.reader if layout.times else None
            done = self._timeline.add(round) if round else None
            round = self._round = Round(row.line, time or next(self._untimed), layout.driver_of(row), {})
        if self._uuids.get(index, "") != values.get("uuid"):
            self._identify(index, values, row.line)
        if (free := values.pop(MEMORY_FREE, None)) is not None:
            self._find_reserve(index, values, free)
        round.gpus[index] = values
        values["index"] = self._last_index = index
        values["sampled_at"], self._last_wall = time or round.time
        return done

    def finish(self) -> Iterator[Draft]:
        if self._round and (done := self._timeline.add(self._round)):
            yield done
        yield from self._timeline.finish()

    def _find_reserve(self, index: int, values: dict[str, Any], free: float) -> None:
        """The driver's reserve is what is neither used nor free.

        Rounding moves it by 1 MiB, so the one at the peak is kept: the headroom is then the log's own figure.
        """
        used, total = values.get("memory_used_mib"), values.get("memory_total_mib")
        if used is not None and total is not None and values.get("memory_reserved_mib") is None:
            if index not in self._peaks or used > self._peaks[index].used_mib:
                self._peaks[index] = _MemoryPeak(used, max(0, total - used - free))
            values["memory_reserved_mib"] = self._peaks[index].reserved_mib

    def _identify(self, index: int, values: dict[str, Any], line: int) -> None:
        if index not in self._uuids and next(self._gpu_numbers) > MAX_GPUS:
            raise too_many_gpus(line)
        known, uuid = self._uuids.get(index), values.get("uuid")
        if known and uuid:
            raise LogError(
                f"GPU {index} has another UUID on line {line:,}, as if several hosts wrote to it. "
                "Add a host column, or name the index _ in --columns to go by UUID."
            )
        self._uuids[index] = values["uuid"] = known or uuid
