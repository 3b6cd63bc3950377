"""Reads logs with a row for each process: `nvidia-smi --query-compute-apps` and `nvidia-smi pmon`."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from gputop.formatting.text import clean
from gputop.model import Process
from gputop.sources.logs.cells import PROCESS_KINDS, decimal_mark, index_cells, reading_cells, text_cells
from gputop.sources.logs.columns import LogColumn
from gputop.sources.logs.headers import COMMAND_NAMES, LogHeader, letters
from gputop.sources.logs.notes import LogError, Notes, quoted
from gputop.sources.logs.reader import MAX_GPUS, too_many_gpus
from gputop.sources.logs.row_log import RowLog, TimeColumn, filled
from gputop.sources.logs.rows import LogRow
from gputop.sources.logs.timeline import Draft, HostTimeline, Round
from gputop.sources.logs.times import LogTime

# Fields of Process, by the letters of a column's name.
_TEXT_FIELDS = {
    **dict.fromkeys(COMMAND_NAMES, "command"),
    **dict.fromkeys(("user", "username"), "user"),
    "type": "kind",
}
_GPU_FIELDS = ("index", "label", "uuid", "bus", "serial")  # best first
_MOST_IN_A_ROUND = 10_000
_AT_ONCE_S = 0.02  # the rows of one GPU are printed within this, and no two runs of nvidia-smi are
_LONGEST_ROUND_S = 5
_MOST_ROWS_OF_A_PID = 16  # in one run of nvidia-smi, which gives one for each GPU that it uses


class _Sighting(NamedTuple):
    """What one row says."""

    row: LogRow
    time: LogTime | None
    run: int | None  # counts the runs of nvidia-smi, where each printed its header
    host: str
    gpu: int | str | None  # its number or its identity, if a column gives one
    gpu_values: dict[str, Any]
    process: Process | None  # pmon has a row with none for an empty GPU


class _ProcessColumns:
    """Which columns hold the GPU and each field of a process."""

    def __init__(self, header: LogHeader, head: list[LogRow], notes: Notes) -> None:
        self.times: TimeColumn | None = None
        self._notes, self._texts, self._numbers = notes, text_cells(), index_cells()
        columns = [_in_a_process_list(column) for column in header.columns]
        found = {column.field: filled(columns, column.field, head) for column in columns if column.field}
        self._at = {field: positions[0] for field, positions in found.items() if positions}
        self._gpu = next((field for field in _GPU_FIELDS if field in self._at), None)
        self._first_header = head[0].headers_before if self._has_a_header_each_run(header, head) else None
        self._readings = {}
        used = {*_TEXT_FIELDS.values(), *_GPU_FIELDS, "pid", "time", "date", "host", "name"}
        for field, own in (("memory_used_mib", "memory_mib"), ("utilization", "sm_percent")):
            if (position := self._at.get(field)) is not None:
                mark = decimal_mark(row.cells[position] for row in head)
                if (meanings := reading_cells(columns[position], mark)) is not None:
                    self._readings[own] = position, meanings
                    used.add(field)
        unused = [c.name for c in columns if c.field not in used and c.name.strip("_-") and header.separator]
        notes.say("The log lists processes only, so the GPUs' own readings are unknown.")
        if unused:
            notes.say(f"Columns not used: {clean(', '.join(unused), 300)}.")
        if self._gpu is None:
            notes.say("No column names the GPU, so all processes are shown on one. Log gpu_uuid as well.")

    def _has_a_header_each_run(self, header: LogHeader, head: list[LogRow]) -> bool:
        """pmon, which has no separator, repeats its header only now and then."""
        if not header.separator or "host" in self._at or head[0].headers_before == head[-1].headers_before:
            return False
        rows = Counter(
            (row.headers_before, self._text(row, "pid"), self._text(row, self._gpu)) for row in head
        )
        return max(rows.values()) <= (1 if self._gpu else _MOST_ROWS_OF_A_PID)

    def read(self, row: LogRow) -> _Sighting | None:
        time = self.times.read(row) if self.times else None
        pid, gpu = self._text(row, "pid"), self._text(row, self._gpu)
        if self._gpu in ("index", "label") and gpu is not None:
            number = self._numbers[gpu]
            gpu_key = gpu if number is None and self._gpu == "label" else number
        else:
            gpu_key = gpu
        if (self.times and not time) or (self._gpu and gpu_key is None) or (pid is None and gpu_key is None):
            return None
        process = None if pid is None else self._process(row, pid)
        if pid is not None and process is None:
            return None
        gpu_values = {"uuid": self._text(row, "uuid"), "name": self._text(row, "name")}
        run = None if self._first_header is None else row.headers_before - self._first_header
        return _Sighting(row, time, run, self._text(row, "host") or "", gpu_key, gpu_values, process)

    def _process(self, row: LogRow, pid: str) -> Process | None:
        number = self._numbers[re.sub(r"[.,' ](?=\d{3}\b)", "", pid)]  # a spreadsheet may group its digits
        if number is None:
            return None
        readings: dict[str, Any] = {}
        for field, (position, meanings) in self._readings.items():
            try:
                readings[field] = meanings[row.cells[position]]
            except ValueError:
                self._notes.tally("Took {} as unknown", "unreadable cell", row.line, row.cells[position])
        kind = PROCESS_KINDS.get(self._text(row, "kind") or "C")
        return Process(number, None, self._text(row, "user"), self._text(row, "command"), kind, **readings)

    def _text(self, row: LogRow, field: str | None) -> Any:
        return self._texts[row.cells[self._at[field]]] if field in self._at else None


class _HostProcesses:
    """Gathers one host's rows into rounds, in which each process appears once on each GPU."""

    def __init__(self, name: str, interval_s: float, gpu_numbers: Iterator[int], notes: Notes) -> None:
        self.timeline = HostTimeline(name, notes)
        self._interval_s, self._round_number = interval_s, -1
        self._gpu_numbers = gpu_numbers
        self._indexes: dict[int | str | None, int] = {}
        self._round: Round | None = None
        self._processes: dict[int, dict[int, Process]] = {}  # of the round, by GPU and PID
        self._last: _Sighting | None = None

    def add(self, seen: _Sighting) -> Draft | None:
        if seen.gpu not in self._indexes:
            if next(self._gpu_numbers) > MAX_GPUS:
                raise too_many_gpus(seen.row.line)
            self._indexes[seen.gpu] = seen.gpu if isinstance(seen.gpu, int) else len(self._indexes)
        index, done = self._indexes[seen.gpu], None
        if self._round is None or self._starts_a_round(seen, index):
            done = self.end_round()
            # A run that found no process leaves only its header.
            self._round_number = max(self._round_number + 1, seen.run or 0)
            seconds = self._round_number * self._interval_s
            self._round = Round(seen.row.line, seen.time or LogTime(seconds, seconds), None, {})
        if index not in self._round.gpus:
            sampled_at = (seen.time or self._round.time).unix
            self._round.gpus[index] = {"index": index, "sampled_at": sampled_at, **seen.gpu_values}
        listed = self._processes.setdefault(index, {})
        if process := seen.process:
            twin = listed.get(process.pid, process)  # on another GPU, where no column names them
            listed[process.pid] = max(twin, process, key=lambda one: one.memory_mib or 0)
        if len(listed) > _MOST_IN_A_ROUND:
            raise LogError(
                f"it has more than the limit of {_MOST_IN_A_ROUND:,} processes at one time, "
                f"at {quoted(seen.row.text)}. Check its pid column."
            )
        self._last = seen
        return done

    def end_round(self) -> Draft | None:
        round, processes = self._round, self._processes
        self._round, self._processes = None, {}
        if round is None:
            return None
        for index, listed in processes.items():
            round.gpus[index].update(processes=tuple(listed.values()), processes_listed=True)
        return self.timeline.add(round)

    def _starts_a_round(self, seen: _Sighting, index: int) -> bool:
        assert self._last and self._round
        listed, same_gpu = self._processes.get(index), seen.gpu == self._last.gpu
        repeats = listed is not None and (not (listed and seen.process) or seen.process.pid in listed)
        if not (seen.time and self._last.time):
            return (repeats and seen.run is None) or seen.row.headers_before != self._last.row.headers_before
        step = abs(seen.time.wall - self._last.time.wall)
        if listed is None:
            return step > _LONGEST_ROUND_S
        if seen.gpu is None and step <= _AT_ONCE_S:
            return seen.row.headers_before != self._last.row.headers_before
        return repeats or step > _AT_ONCE_S * 10 or (not same_gpu and step > _AT_ONCE_S)


class ProcessLog(RowLog[_ProcessColumns]):
    """A log of processes' rows. A GPU has a sample only at the times when a row names it."""

    lists_processes = True

    def __iter__(self) -> Iterator[Draft]:
        hosts: dict[str, _HostProcesses] = {}
        notes, interval_s, gpu_numbers = self._log.notes, self._log.hints.interval or 1.0, itertools.count(1)
        for columns, rows in self._sections:
            for row in rows:
                if (seen := columns.read(row)) is None:
                    notes.skip(row.line, row.text)
                    continue
                if seen.host not in hosts:
                    hosts[seen.host] = _HostProcesses(seen.host, interval_s, gpu_numbers, notes)
                hosts[seen.host].timeline.times = columns.times.reader if columns.times else None
                if draft := hosts[seen.host].add(seen):
                    yield draft
        for host in hosts.values():
            if draft := host.end_round():
                yield draft
            yield from host.timeline.finish()

    def _learn(self, header: LogHeader, head: list[LogRow]) -> _ProcessColumns:
        columns = _ProcessColumns(header, head, self._log.notes)
        (position, *_) = (p for p, column in enumerate(header.columns) if column.field == "pid")
        columns.times = self._learn_times(head, 16 * len({row.cells[position] for row in head}))
        return columns


def _in_a_process_list(column: LogColumn) -> LogColumn:
    name = letters(column)
    if name in _TEXT_FIELDS:
        return column._replace(field=_TEXT_FIELDS[name])
    # These are --query-gpu's names: a script has put a whole GPU's readings beside the process.
    is_the_gpus = name.startswith("memoryused") and "." in column.name
    if is_the_gpus or (column.field == "utilization" and name != "sm"):
        return column._replace(field="")
    return column
