"""How to read the rows under one header, learnt from the first of them."""

import contextlib
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from gputop.formatting.text import clean
from gputop.model import ErrorKind, Gpu, quantities
from gputop.sources.logs.cells import (
    CellReader,
    decimal_mark,
    doubt_about_unit,
    index_cells,
    reading_cells,
    text_cells,
)
from gputop.sources.logs.columns import MEMORY_FREE, THROTTLE_FLAG
from gputop.sources.logs.headers import LogHeader
from gputop.sources.logs.notes import LogError, Notes, quoted
from gputop.sources.logs.reader import LOST_CELL
from gputop.sources.logs.row_log import TimeColumn, filled
from gputop.sources.logs.rows import LogRow
from gputop.sources.logs.times import LogTime

_TOTAL = re.compile(r"\s*(?:total|sum|average|avg|mean|median|max|min)", re.IGNORECASE)
_RENAME = "Name the columns with --columns, with _ for one to ignore."


class LogSample(NamedTuple):
    """What one row says of one GPU."""

    row: LogRow
    time: LogTime | None
    host: str | None
    gpu: Any  # its number, or else a text that identifies it
    values: dict[str, Any]  # fields of Gpu


class _UsedColumn(NamedTuple):
    """A column that gives a field of Gpu, and the reader of its cells."""

    position: int
    field: str
    meanings: CellReader


class LogLayout:
    """Which columns hold the time, the host, the GPU and each reading."""

    def __init__(self, header: LogHeader, head: Sequence[LogRow], notes: Notes) -> None:
        self._columns, self._head, self._notes = list(header.columns), head, notes
        self._texts, self._indexes = text_cells(), index_cells()
        self._labels: set[int] | None = None
        self._settle_labels()
        self._host, self._driver = self._first("host"), self._first("driver")
        self._index = self._find_index()
        self._identity = next((p for f in ("uuid", "bus", "serial") for p in self._filled(f)), None)
        self._readers = self._find_readers(header)
        self._fields = [column.field for column in self._readers]
        self._flags = [field for field in self._fields if field.startswith(THROTTLE_FLAG)]
        self.tells_gpus_apart = self._index is not None or self._identity is not None
        self.times: TimeColumn | None = None

    def most_gpus(self) -> int:
        """How many GPUs the first rows show, or could if no column tells them apart."""
        return len(set(self._gpus(_by_column(self._head)))) if self.tells_gpus_apart else 16

    def driver_of(self, row: LogRow) -> str | None:
        return None if self._driver is None else self._texts[row.cells[self._driver]]

    def samples(self, rows: Sequence[LogRow], notes: Notes) -> Iterator[LogSample]:
        """The rows that are samples. Reading a column at a time is several times as fast."""
        columns = _by_column(rows)
        times = list(map(self.times.read, rows)) if self.times else [None] * len(rows)
        hosts = (
            [None] * len(rows) if self._host is None else map(self._texts.__getitem__, columns[self._host])
        )
        gpus = self._gpus(columns)
        try:
            readings = [list(map(meanings.__getitem__, columns[p])) for p, _, meanings in self._readers]
        except ValueError:
            readings = []
        if readings and None not in gpus and self._are_all_samples(columns, readings, times):
            values = map(dict, map(zip, itertools.repeat(self._fields), zip(*readings, strict=True)))
            return map(LogSample, rows, times, hosts, gpus, values)
        return self._row_by_row(zip(rows, times, hosts, gpus, strict=True), notes)

    def _are_all_samples(
        self, columns: Sequence[Sequence[str]], readings: list[list[Any]], times: Sequence[LogTime | None]
    ) -> bool:
        if self._flags or (None in times if self.times else any(map(self._is_total, set(columns[0])))):
            return False
        unknown = (
            columns[p] for (p, _, _), read in zip(self._readers, readings, strict=True) if None in read
        )
        return not any(LOST_CELL.search(",".join(set(cells))) for cells in unknown)

    def _row_by_row(
        self, rows: Iterable[tuple[LogRow, LogTime | None, Any, Any]], notes: Notes
    ) -> Iterator[LogSample]:
        for row, time, host, gpu in rows:
            is_sample = gpu is not None and (time if self.times else not self._is_total(row.cells[0]))
            if is_sample and (values := self._read(row, notes)) is not None:
                yield LogSample(row, time, host, gpu, values)
            else:
                notes.skip(row.line, row.text)

    def _gpus(self, columns: Sequence[Sequence[str]]) -> Sequence[int | str | None]:
        """Each row's GPU: its number, or else any text that identifies it."""
        if self._index is not None:
            numbers = list(map(self._indexes.__getitem__, columns[self._index]))
            if self._labels and not self._labels.issuperset(filter(None, numbers)):
                raise self._not_an_index(self._index)
            return numbers
        if self._identity is not None:
            return list(map(self._texts.__getitem__, columns[self._identity]))
        return [0] * len(columns[0])

    def _read(self, row: LogRow, notes: Notes) -> dict[str, Any] | None:
        """Fields of a Gpu, or None if the row is no sample."""
        cells = row.cells
        try:
            values = {field: meanings[cells[position]] for position, field, meanings in self._readers}
        except ValueError:
            if (partial := self._read_damaged(row, notes)) is None:
                return None
            values = partial
        if None in values.values() and (lost := LOST_CELL.search(",".join(cells))):
            known = {"name": values.get("name"), "uuid": values.get("uuid")}
            return known | {"error": lost[0], "error_kind": ErrorKind.LOST}
        flags = [flag for field in self._flags if (flag := values.pop(field, None)) is not None]
        if flags and values.get("throttle_reasons") is None:
            values["throttle_reasons"] = tuple(itertools.chain(*flags))
        return values

    def check_names(self) -> None:
        """Refuses names from `--columns` that the cells contradict."""
        for position, _, meanings in self._readers:
            wrong = [row for row in self._head if not _makes_sense(meanings, row.cells[position])]
            if len(wrong) * 2 > len(self._head):
                raise LogError(
                    f"{quoted(wrong[0].cells[position])} on line {wrong[0].line:,} cannot be "
                    f"{quoted(self._columns[position].name)}. Check the order of --columns."
                )

    def _is_total(self, first_cell: str) -> bool:
        return self._host != 0 and bool(_TOTAL.match(first_cell))

    def _read_damaged(self, row: LogRow, notes: Notes) -> dict[str, Any] | None:
        line, cells = row.line, row.cells
        values = {field: m[cells[p]] for p, field, m in self._readers if _makes_sense(m, cells[p])}
        if not self.times and all(values.get(field) is None for field in quantities(Gpu)):
            return None
        for position, field, _ in self._readers:
            if field not in values:
                name = quoted(self._columns[position].name).replace("{", "(").replace("}", ")")
                notes.tally(f"Took {{}} of {name} as unknown", "unreadable cell", line, cells[position])
        return values

    def _filled(self, field: str) -> list[int]:
        return filled(self._columns, field, self._head)

    def _first(self, field: str) -> int | None:
        return next(iter(self._filled(field)), None)

    def _numbers(self, position: int) -> list[int]:
        cells = (row.cells[position] for row in self._head if not _TOTAL.match(row.cells[0]))
        return [number for cell in cells if (number := self._indexes[cell]) is not None]

    def _settle_labels(self) -> None:
        """Tells from its cells whether a column called `gpu` holds a UUID, a name or a reading."""
        for position in self._filled("label"):
            cells = [text for row in self._head if (text := self._texts[row.cells[position]])]
            if len(self._numbers(position)) * 2 < len(cells):
                cell = cells[len(cells) // 2]
                field = "uuid" if cell.startswith("GPU-") else "utilization" if "%" in cell else "name"
                self._columns[position] = self._columns[position]._replace(field=field, rank=99)

    def _find_index(self) -> int | None:
        indexes, labels = self._filled("index"), self._filled("label")
        if len(self._head) > 32:  # pandas saves its row numbers under the same name
            indexes = [p for p in indexes if not self._counts_rows(p)]
        cycling = [position for position in labels if _cycles(self._numbers(position))]
        if labels and not cycling and not indexes:
            raise self._not_an_index(labels[0])
        candidates = indexes + cycling
        if not candidates:
            return None
        best = max(candidates, key=lambda position: len(set(self._numbers(position))))
        if best != candidates[0]:
            used, other = (quoted(self._columns[position].name) for position in (best, candidates[0]))
            self._notes.say(
                f"GPUs are numbered by the column {used}, since {other} does not tell them apart."
            )
        if best in labels and len(set(self._numbers(best))) == 1:
            self._labels = set(self._numbers(best))  # it may yet turn out to be an idle GPU's utilisation
        return best

    def _counts_rows(self, position: int) -> bool:
        numbers = self._numbers(position)
        times = {row.cells[p] for p in self._filled("time")[:1] for row in self._head}
        return len(set(numbers)) == len(self._head) and len(times) * 16 >= len(self._head)

    def _not_an_index(self, position: int) -> LogError:
        name = quoted(self._columns[position].name)
        return LogError(f"the column {name} may be a GPU's number or one of its readings. {_RENAME}")

    def _find_readers(self, header: LogHeader) -> list[_UsedColumn]:
        numeric = [p for p, column in enumerate(self._columns) if column.field in quantities(Gpu)]
        mark = decimal_mark(row.cells[position] for row in self._head for position in numeric)
        mark = mark or ("." if header.separator in (",", None) else None)
        readers: dict[str, _UsedColumn] = {}
        unused = []
        holding = {p for field in {c.field for c in self._columns} if field for p in self._filled(field)}
        for position, column in sorted(
            enumerate(self._columns), key=lambda c: (c[0] not in holding, c[1].rank)
        ):
            meanings = self._texts if column.field in ("name", "uuid") else reading_cells(column, mark)
            best = readers.get(column.field)
            if meanings is not None and best is None:
                readers[column.field] = _UsedColumn(position, column.field, meanings)
                cells = (row.cells[position] for row in self._head)
                if doubt := doubt_about_unit(column, cells):
                    self._notes.say(doubt)
            elif best and "." in column.name and self._columns[best.position].rank != column.rank:
                continue  # one of nvidia-smi's several names for a reading
            elif column.name.strip("_-") and (position in numeric or not column.field):
                unused.append(column.name)
        if not readers.keys() - {"name", "uuid", MEMORY_FREE}:
            raise LogError(f"no column is a reading that gputop knows, such as memory.used. {_RENAME}")
        if unused:
            self._notes.say(f"Columns not used: {clean(', '.join(unused), 300)}.")
        return list(readers.values())


def _makes_sense(meanings: CellReader, cell: str) -> bool:
    with contextlib.suppress(ValueError):
        meanings[cell]
        return True
    return False


def _cycles(numbers: list[int]) -> bool:
    """Whether these go round and round, as GPUs' numbers do and readings do not."""
    period = len(set(numbers))
    if period == len(numbers):
        return bool(numbers) and numbers == list(range(numbers[0], numbers[0] + period))
    following = dict(itertools.pairwise([*sorted(set(numbers)), min(numbers)]))
    misses = sum(following[earlier] != later for earlier, later in itertools.pairwise(numbers))
    return max(numbers) < 16 + period and misses * 4 <= len(numbers)


def _by_column(rows: Sequence[LogRow]) -> list[tuple[str, ...]]:
    return list(zip(*[row.cells for row in rows], strict=True))
