"""Gathers rows into rounds, in which each GPU of a host appears once."""

from collections.abc import Iterator
from typing import Any

from gputop.model import Snapshot
from gputop.recording.logs.layout import Layout
from gputop.recording.logs.notes import LogError, Notes
from gputop.recording.logs.table import Row
from gputop.recording.logs.timeline import Round, Timeline
from gputop.recording.logs.times import Moment
from gputop.recording.logs.turns import Turns

_LONGEST_ROUND_S = 5
_AT_ONCE_S = 0.05


class HostRounds:
    def __init__(self, host: str, interval_s: float, gpus: set[tuple[str, int]], notes: Notes) -> None:
        """`interval_s` is for rows with no time. `gpus` is shared, and gains each GPU that is seen."""
        self._host, self._interval_s, self._gpus, self._notes = host, interval_s, gpus, notes
        self._timeline = Timeline(host, notes)
        self._numbers: dict[str, int] = {}
        self._uuids: dict[int, str] = {}
        self._round: Round | None = None
        self._layout: Layout | None = None
        self._untimed = 0
        self._last_index, self._last_time = -1, 0.0

    def add(
        self, layout: Layout, row: Row, moment: Moment | None, gpu: int | str | Turns, values: dict[str, Any]
    ) -> Snapshot | None:
        round, done = self._round, None
        step = abs(moment[1] - self._last_time) if moment else 0
        if isinstance(gpu, Turns):
            if round and len(round.gpus) < gpu.count and step > gpu.pause_s:
                for _ in round.gpus:
                    self._notes.tally(
                        "Skipped {} of rounds that lack a GPU, unknown which", "row", round.line
                    )
                round = None
            index = len(round.gpus) % gpu.count if round else 0
        else:
            index = gpu if isinstance(gpu, int) else self._numbers.setdefault(gpu, len(self._numbers))
        if round and (
            index in round.gpus
            or (index < self._last_index and (step > _AT_ONCE_S or not moment))
            or (step > _LONGEST_ROUND_S and not isinstance(gpu, Turns))
        ):
            done = self._timeline.add(round, layout.times)
            round = None
        if round is None:
            start = moment or (self._untimed * self._interval_s,) * 2
            round = self._round = Round(row[1], start, layout.driver_of(row), {})
            self._untimed += 1
        values["index"], values["sampled_at"] = index, (moment or round.moment)[0]
        if uuid := values.get("uuid"):
            self._check_uuid(index, uuid, row[1])
        elif self._uuids:
            values["uuid"] = self._uuids.get(index)
        round.gpus[index] = values
        self._gpus.add((self._host, index))
        self._layout, self._last_index, self._last_time = layout, index, moment[1] if moment else 0
        return done

    def finish(self) -> Iterator[Snapshot]:
        if self._round and self._layout and (done := self._timeline.add(self._round, self._layout.times)):
            yield done
        yield from self._timeline.finish()

    def _check_uuid(self, index: int, uuid: str, line: int) -> None:
        if self._uuids.setdefault(index, uuid) != uuid:
            raise LogError(
                f"GPU {index} has another UUID on line {line:,}, as if several hosts wrote to it. "
                "Add a host column, or name the index _ in --columns to go by UUID."
            )
