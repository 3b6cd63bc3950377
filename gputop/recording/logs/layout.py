"""How to read the rows under one header, learnt from the first of them."""

import contextlib
import itertools
import re
from collections.abc import Callable, Sequence
from typing import Any

from gputop.model import Gpu, quantities
from gputop.recording.logs.cells import Cells, decimal_mark, index_cells, reading_cells, text_cells
from gputop.recording.logs.columns import THROTTLE_FLAG, TIME_UNITS
from gputop.recording.logs.notes import LogError, Notes, quoted
from gputop.recording.logs.table import Header, Row
from gputop.recording.logs.times import TimeReader, find_date_order
from gputop.text import clean

_TOTAL = re.compile(r"\s*(?:total|sum|average|avg|mean|median|max|min)", re.IGNORECASE)
_LOST = re.compile("GPU is lost|GPU requires reset", re.IGNORECASE)
_RENAME = "Name the columns with --columns, with _ for one to ignore."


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
        self._flags = [field for _, field, _ in self._readers if field.startswith(THROTTLE_FLAG)]
        self.tells_gpus_apart = self._index is not None or self._identity is not None
        self.times: TimeReader | None = None
        self.time_of: Callable[[Row], str] = lambda row: row[3]

    def learn_times(self, date_order: Callable[[], str | None]) -> None:
        dates, times = self._filled("date"), self._filled("time")
        ways: list[tuple[Callable[[Row], str], str]] = [
            *((_joined(date, time), "") for date in dates for time in times),
            *((_cell(position), self._columns[position].unit) for position in times + dates),
        ]
        stamps = {row[3] for row in self._head}
        gpus = len({str(self.gpu_of(row)) for row in self._head}) if self.tells_gpus_apart else 16
        if len(stamps) > 1 and len(stamps) * gpus * 4 >= len(self._head):  # not just once a run
            ways.append((self.time_of, ""))
        found = []
        for time_of, unit in ways:
            texts = [time_of(row) for row in self._head]
            reader = TimeReader(texts, TIME_UNITS.get(unit, 1), _or(texts, date_order))
            if sum(reader.read(text) is not None for text in texts) * 2 >= len(texts):
                found.append((reader, time_of))
        if found:
            self.times, self.time_of = max(found, key=lambda way: way[0].dated)
        elif times:
            _, line, cells, _ = self._head[0]
            raise LogError(
                f"{quoted(cells[times[0]])} on line {line:,} is not a time that gputop knows. Write times "
                "like 2024-01-31 15:04:05, or name that column _ in --columns and add --interval."
            )

    def host_of(self, row: Row) -> str:
        return "" if self._host is None else self._texts[row[2][self._host]] or ""

    def driver_of(self, row: Row) -> str | None:
        return None if self._driver is None else self._texts[row[2][self._driver]]

    def gpu_of(self, row: Row) -> int | str | None:
        """Its number, or else any text that identifies it."""
        if self._index is None:
            return None if self._identity is None else self._texts[row[2][self._identity]]
        index: int | None = self._indexes[row[2][self._index]]
        if self._labels and index is not None and index not in self._labels:
            raise self._not_an_index(self._index)
        return index

    def read(self, row: Row, notes: Notes) -> dict[str, Any] | None:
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
        if self._flags:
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

    def is_total(self, row: Row) -> bool:
        return self._host != 0 and bool(_TOTAL.match(row[2][0]))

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
        return [n for row in self._head if (n := self._indexes[row[2][position]]) is not None]

    def _settle_labels(self) -> None:
        """A column called `gpu` may hold anything."""
        for position in self._filled("label"):
            cell = next(text for row in self._head if (text := self._texts[row[2][position]]))
            if self._indexes[cell] is None:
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
        filled = {position for column in set(self._columns) for position in self._filled(column.field)}
        for position, column in sorted(
            enumerate(self._columns), key=lambda c: (c[0] not in filled, c[1].rank)
        ):
            meanings = self._texts if column.field in ("name", "uuid") else reading_cells(column, mark)
            if meanings is not None:
                readers.setdefault(column.field, (position, column.field, meanings))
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
    misses = sum(a != b for a, b in zip(numbers, numbers[period:], strict=False))
    if period == len(numbers):
        return bool(numbers) and numbers == list(range(numbers[0], numbers[0] + period))
    repeats = sum(a == b for a, b in itertools.pairwise(numbers)) if period > 1 else 0
    return max(numbers) < 64 + period and max(misses, repeats) * 4 <= len(numbers)


def _cell(position: int) -> Callable[[Row], str]:
    return lambda row: row[2][position]


def _joined(date: int, time: int) -> Callable[[Row], str]:
    return lambda row: f"{row[2][date].strip()} {row[2][time].strip()}"


def _or(texts: list[str], date_order: Callable[[], str | None]) -> Callable[[], str | None]:
    return lambda: date_order() or find_date_order(texts)
