"""How to read the rows under one header, learnt from the first of them."""

import contextlib
import itertools
import operator
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from gputop.formatting.text import clean
from gputop.model import Gpu, quantities
from gputop.sources.logs.cells import (
    Cells,
    decimal_mark,
    doubt_about_unit,
    index_cells,
    reading_cells,
    text_cells,
)
from gputop.sources.logs.columns import THROTTLE_FLAG, TIME_UNITS
from gputop.sources.logs.notes import LogError, Notes, quoted
from gputop.sources.logs.table import Header, Row
from gputop.sources.logs.times import Moment, TimeReader, find_date_order

_TOTAL = re.compile(r"\s*(?:total|sum|average|avg|mean|median|max|min)", re.IGNORECASE)
_LOST = re.compile("GPU is lost|GPU requires reset", re.IGNORECASE)
_RENAME = "Name the columns with --columns, with _ for one to ignore."
_cells = operator.itemgetter(2)

# A row, and its time, host, GPU and fields of Gpu.
Sample = tuple[Row, Moment | None, str | None, Any, dict[str, Any]]
_Texts = Callable[[Sequence[Row]], Iterable[str]]


class Layout:
    def __init__(self, header: Header, head: Sequence[Row], notes: Notes) -> None:
        self._columns, self._head, self._notes = list(header.columns), head, notes
        self._texts, self._indexes = text_cells(), index_cells()
        self._labels: set[int] | None = None
        self._settle_labels()
        self._host, self._driver = self._first("host"), self._first("driver")
        self._index = self._find_index()
        self._identity = next((p for f in ("uuid", "bus", "serial") for p in self._filled(f)), None)
        self._readers = self._find_readers(header)
        self._fields = [field for _, field, _ in self._readers]
        self._flags = [field for field in self._fields if field.startswith(THROTTLE_FLAG)]
        self.tells_gpus_apart = self._index is not None or self._identity is not None
        self.times: TimeReader | None = None
        self._time_texts: _Texts = _stamps

    def learn_times(self, date_order: Callable[[], str | None]) -> None:
        dates, times = self._filled("date"), self._filled("time")
        ways: list[tuple[_Texts, str]] = [
            *((_joined(date, time), "") for date in dates for time in times),
            *((_column(position), self._columns[position].unit) for position in times + dates),
        ]
        stamps = set(_stamps(self._head))
        columns = list(zip(*map(_cells, self._head), strict=True))
        gpus = len(set(self._gpus(columns))) if self.tells_gpus_apart else 16
        if len(stamps) > 1 and len(stamps) * gpus * 4 >= len(self._head):  # not just once a run
            ways.append((_stamps, ""))
        found = []
        for time_texts, unit in ways:
            texts = list(time_texts(self._head))
            reader = TimeReader(texts, TIME_UNITS.get(unit, 1), _or(texts, date_order))
            if sum(reader.read(text) is not None for text in texts) * 2 >= len(texts):
                found.append((reader, time_texts))
        if found:
            self.times, self._time_texts = max(found, key=lambda way: way[0].dated)
        elif times:
            _, line, cells, _ = self._head[0]
            raise LogError(
                f"{quoted(cells[times[0]])} on line {line:,} is not a time that gputop knows. Write times "
                "like 2024-01-31 15:04:05, or name that column _ in --columns and add --interval."
            )

    def driver_of(self, row: Row) -> str | None:
        return None if self._driver is None else self._texts[row[2][self._driver]]

    def samples(self, rows: Sequence[Row], notes: Notes) -> Iterator[Sample]:
        """Reads a column at a time, which is several times as fast as a row at a time."""
        columns = list(zip(*map(_cells, rows), strict=True))
        moments = list(map(self.times.read, self._time_texts(rows))) if self.times else [None] * len(rows)
        hosts = (
            [None] * len(rows) if self._host is None else map(self._texts.__getitem__, columns[self._host])
        )
        gpus = self._gpus(columns)
        try:
            readings = [list(map(meanings.__getitem__, columns[p])) for p, _, meanings in self._readers]
        except ValueError:
            readings = []
        if readings and None not in gpus and self._are_plain(columns, readings, moments):
            values = map(dict, map(zip, itertools.repeat(self._fields), zip(*readings, strict=True)))
            return zip(rows, moments, hosts, gpus, values, strict=True)
        return self._with_care(zip(rows, moments, hosts, gpus, strict=True), notes)

    def _are_plain(
        self, columns: Sequence[Sequence[str]], readings: list[list[Any]], moments: Sequence[Moment | None]
    ) -> bool:
        if self._flags or (None in moments if self.times else any(map(self._is_total, set(columns[0])))):
            return False
        unknown = (
            columns[p] for (p, _, _), read in zip(self._readers, readings, strict=True) if None in read
        )
        return not any(_LOST.search(",".join(set(cells))) for cells in unknown)

    def _with_care(
        self, rows: Iterable[tuple[Row, Moment | None, Any, Any]], notes: Notes
    ) -> Iterator[Sample]:
        for row, moment, host, gpu in rows:
            is_sample = gpu is not None and (moment if self.times else not self._is_total(row[2][0]))
            if is_sample and (values := self._read(row, notes)) is not None:
                yield row, moment, host, gpu, values
            else:
                notes.skip(row[1], (row[0].separator or " ").join(row[2]))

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

    def _read(self, row: Row, notes: Notes) -> dict[str, Any] | None:
        """Fields of a Gpu, or None if the row is no sample."""
        cells = row[2]
        try:
            values = {field: meanings[cells[position]] for position, field, meanings in self._readers}
        except ValueError:
            if (partial := self._read_damaged(row, notes)) is None:
                return None
            values = partial
        if None in values.values() and (lost := _LOST.search(",".join(cells))):
            return {"error": lost[0], "name": values.get("name"), "uuid": values.get("uuid")}
        flags = [flag for field in self._flags if (flag := values.pop(field, None)) is not None]
        if flags and values.get("throttle_reasons") is None:
            values["throttle_reasons"] = tuple(itertools.chain(*flags))
        return values

    def check_names(self) -> None:
        """Refuses names from `--columns` that the cells contradict."""
        for position, _, meanings in self._readers:
            wrong = [row for row in self._head if not _makes_sense(meanings, row[2][position])]
            if len(wrong) * 2 > len(self._head):
                raise LogError(
                    f"{quoted(wrong[0][2][position])} on line {wrong[0][1]:,} cannot be "
                    f"{quoted(self._columns[position].name)}. Check the order of --columns."
                )

    def _is_total(self, first_cell: str) -> bool:
        return self._host != 0 and bool(_TOTAL.match(first_cell))

    def _read_damaged(self, row: Row, notes: Notes) -> dict[str, Any] | None:
        _, line, cells, _ = row
        values = {field: m[cells[p]] for p, field, m in self._readers if _makes_sense(m, cells[p])}
        if not self.times and all(values.get(field) is None for field in quantities(Gpu)):
            return None
        for position, field, _ in self._readers:
            if field not in values:
                name = quoted(self._columns[position].name).replace("{", "(").replace("}", ")")
                notes.tally(f"Took {{}} of {name} as unknown", "unreadable cell", line, cells[position])
        return values

    def _filled(self, field: str) -> list[int]:
        """The positions of this field's columns that hold anything, best first."""
        ranked = sorted((c.rank, p) for p, c in enumerate(self._columns) if c.field == field)
        return [p for _, p in ranked if any(self._texts[row[2][p]] for row in self._head)]

    def _first(self, field: str) -> int | None:
        return next(iter(self._filled(field)), None)

    def _numbers(self, position: int) -> list[int]:
        cells = (row[2][position] for row in self._head if not _TOTAL.match(row[2][0]))
        return [number for cell in cells if (number := self._indexes[cell]) is not None]

    def _settle_labels(self) -> None:
        """A column called `gpu` may hold anything."""
        for position in self._filled("label"):
            cells = [text for row in self._head if (text := self._texts[row[2][position]])]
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
        times = {row[2][p] for p in self._filled("time")[:1] for row in self._head}
        return len(set(numbers)) == len(self._head) and len(times) * 16 >= len(self._head)

    def _not_an_index(self, position: int) -> LogError:
        name = quoted(self._columns[position].name)
        return LogError(f"the column {name} may be a GPU's number or one of its readings. {_RENAME}")

    def _find_readers(self, header: Header) -> list[tuple[int, str, Cells]]:
        numeric = [p for p, column in enumerate(self._columns) if column.field in quantities(Gpu)]
        mark = decimal_mark(row[2][position] for row in self._head for position in numeric)
        mark = mark or ("." if header.separator in (",", None) else None)
        readers: dict[str, tuple[int, str, Cells]] = {}
        unused = []
        filled = {p for field in {c.field for c in self._columns} if field for p in self._filled(field)}
        for position, column in sorted(
            enumerate(self._columns), key=lambda c: (c[0] not in filled, c[1].rank)
        ):
            meanings = self._texts if column.field in ("name", "uuid") else reading_cells(column, mark)
            best = readers.get(column.field)
            if meanings is not None and best is None:
                readers[column.field] = position, column.field, meanings
                cells = (row[2][position] for row in self._head)
                if doubt := doubt_about_unit(column, cells):
                    self._notes.say(doubt)
            elif best and "." in column.name and self._columns[best[0]].rank != column.rank:
                continue  # one of nvidia-smi's several names for a reading
            elif column.name.strip("_-") and (position in numeric or not column.field):
                unused.append(column.name)
        if not readers.keys() - {"name", "uuid"}:
            raise LogError(f"no column is a reading that gputop knows, such as memory.used. {_RENAME}")
        if unused:
            self._notes.say(f"Columns not used: {clean(', '.join(unused), 300)}.")
        return list(readers.values())


def _makes_sense(meanings: Cells, cell: str) -> bool:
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


def _stamps(rows: Sequence[Row]) -> Iterable[str]:
    return [row[3] for row in rows]


def _column(position: int) -> _Texts:
    return lambda rows: map(operator.itemgetter(position), map(_cells, rows))


def _joined(date: int, time: int) -> _Texts:
    return lambda rows: [f"{cells[date].strip()} {cells[time].strip()}" for cells in map(_cells, rows)]


def _or(texts: list[str], date_order: Callable[[], str | None]) -> Callable[[], str | None]:
    return lambda: date_order() or find_date_order(texts)
