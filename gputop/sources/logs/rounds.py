"""Gathers rows into rounds, in which each GPU of a host appears once."""

import itertools
import operator
from collections.abc import Iterable, Iterator
from typing import Any

from gputop.sources.logs.gpu_count import Turns
from gputop.sources.logs.layout import Layout, Sample
from gputop.sources.logs.notes import LogError, Notes
from gputop.sources.logs.timeline import Draft, Round, Timeline

MAX_GPUS = 1024
_LONGEST_ROUND_S = 5
_AT_ONCE_S = 0.05


class Hosts:
    """`interval_s` is for rows that have no time."""

    def __init__(self, interval_s: float, notes: Notes) -> None:
        self._interval_s, self._notes = interval_s, notes
        self._hosts: dict[str | None, _Host] = {}
        self._gpu_numbers = itertools.count(1)

    def __bool__(self) -> bool:
        return bool(self._hosts)

    def add(self, samples: Iterable[Sample], layout: Layout, turns: Turns | None) -> list[Draft]:
        done: list[Draft] = []
        for name, run in itertools.groupby(samples, operator.itemgetter(2)):
            if name not in self._hosts:
                self._hosts[name] = _Host(name or "", self._interval_s, self._gpu_numbers, self._notes)
            done += self._hosts[name].add(run, layout, turns)
        return done

    def finish(self) -> Iterator[Draft]:
        for host in self._hosts.values():
            yield from host.finish()


class _Host:
    def __init__(self, name: str, interval_s: float, gpu_numbers: Iterator[int], notes: Notes) -> None:
        self._gpu_numbers, self._notes = gpu_numbers, notes
        self._untimed = ((number * interval_s,) * 2 for number in itertools.count())
        self._timeline = Timeline(name, notes)
        self._numbers: dict[str, int] = {}
        self._uuids: dict[int, str | None] = {}
        self._round: Round | None = None
        self._last = 0, 0.0  # the index and the time of the row before

    def add(self, samples: Iterable[Sample], layout: Layout, turns: Turns | None) -> list[Draft]:
        self._timeline.times = layout.times
        rounds, round, uuids = [], self._round, self._uuids
        gpus = round[3] if round else {}
        last_index, last_time = self._last
        for row, moment, _, index, values in samples:
            step = abs(moment[1] - last_time) if moment else 0
            if turns:
                if round and step > turns.pause_s and len(gpus) < turns.gpus:
                    self._skip(round)
                    round, gpus = None, {}
                index, step = len(gpus) % turns.gpus, 0
            elif isinstance(index, str):
                index = self._numbers.setdefault(index, len(self._numbers))
            if (
                round is None
                or index in gpus
                or step > _LONGEST_ROUND_S
                or (index < last_index and (step > _AT_ONCE_S or not moment))
            ):
                if round:
                    rounds.append(round)
                gpus = {}
                round = row[1], moment or next(self._untimed), layout.driver_of(row), gpus
            if uuids.get(index, "") != values.get("uuid"):
                self._identify(index, values, row[1])
            gpus[index] = values
            values["index"] = last_index = index
            values["sampled_at"], last_time = moment or round[1]
        self._round, self._last = round, (last_index, last_time)
        return self._timeline.add(rounds)

    def finish(self) -> Iterator[Draft]:
        yield from self._timeline.add([self._round] if self._round else [])
        yield from self._timeline.finish()

    def _skip(self, round: Round) -> None:
        line, _, _, gpus = round
        for _ in gpus:
            self._notes.tally("Skipped {} of rounds that lack a GPU, unknown which", "row", line)

    def _identify(self, index: int, values: dict[str, Any], line: int) -> None:
        if index not in self._uuids and next(self._gpu_numbers) > MAX_GPUS:
            raise LogError(f"it has more than the limit of {MAX_GPUS:,} GPUs by line {line:,}. Split it.")
        known, uuid = self._uuids.get(index), values.get("uuid")
        if known and uuid:
            raise LogError(
                f"GPU {index} has another UUID on line {line:,}, as if several hosts wrote to it. "
                "Add a host column, or name the index _ in --columns to go by UUID."
            )
        self._uuids[index] = values["uuid"] = known or uuid
