"""The part that the readers of GPUs' rows and of processes' rows share: headers, and where times are."""

import functools
import itertools
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Generic, NamedTuple, TypeVar

from gputop.sources.logs.cells import text_cells
from gputop.sources.logs.columns import LogColumn, time_unit_s
from gputop.sources.logs.headers import LogHeader
from gputop.sources.logs.notes import LogError, quoted
from gputop.sources.logs.reader import LogInput, LogReader, settle_times
from gputop.sources.logs.rows import LogRow, RowReader
from gputop.sources.logs.times import LogTime, TimeReader, find_date_order, zone_in_name

_HEAD_ROWS = 1024  # from which a layout is learnt
_MAX_HEADERS = 64
_Layout = TypeVar("_Layout")


class TimeColumn(NamedTuple):
    """Where a log's rows have their times, and how to read them."""

    reader: TimeReader
    text_of: Callable[[LogRow], str]

    def read(self, row: LogRow) -> LogTime | None:
        return self.reader.read(self.text_of(row))


class RowLog(LogReader, Generic[_Layout]):
    """A log of rows under headers. Appending with another query starts a new header."""

    lists_processes = False  # rows of the other sort are skipped

    def __init__(self, log: LogInput) -> None:
        self._log = log
        self._rows = RowReader(log.lines, log.hints.columns, log.notes)
        self._layouts: dict[LogHeader, _Layout] = {}
        sections = self._read_sections()
        first = next(sections, None)
        if first is None:
            raise self._no_samples()
        self._sections = itertools.chain([first], sections)

    @abstractmethod
    def _learn(self, header: LogHeader, head: list[LogRow]) -> _Layout:
        """How to read the rows under a header, from the first of them."""

    def _read_sections(self) -> Iterator[tuple[_Layout, Iterator[LogRow]]]:
        for header, rows in itertools.groupby(self._own_rows(), lambda row: row.header):
            head = list(itertools.islice(rows, _HEAD_ROWS))
            if header not in self._layouts:
                if len(self._layouts) >= _MAX_HEADERS:
                    raise LogError(
                        f"it has more than the limit of {_MAX_HEADERS} different headers. Split it."
                    )
                self._layouts[header] = self._learn(header, head)
            yield self._layouts[header], itertools.chain(head, rows)  # noqa: B031

    def _own_rows(self) -> Iterator[LogRow]:
        for row in self._rows:
            if row.header.lists_processes == self.lists_processes:
                yield row
            else:
                self._log.notes.skip(row.line, row.text)

    def _learn_times(self, head: Sequence[LogRow], rows_a_round: int) -> TimeColumn | None:
        found = _find_times(head, rows_a_round, self._log)
        times = settle_times(found.reader if found else None, self._log.hints.interval, self._log.notes)
        if not self._layouts:
            self.times = times
        elif (times and times.dated) != (self.times and self.times.dated):
            raise LogError("its header changes, and so does the kind of its times. Split it there.")
        return found if times else None

    def _no_samples(self) -> LogError:
        cause = " ".join(self._log.notes.all()[:1]) or "Check that the command which wrote it ran."
        return LogError(f"it has a header but no samples. {cause}")


def filled(columns: Sequence[LogColumn], field: str, rows: Sequence[LogRow]) -> list[int]:
    """The positions of this field's columns that hold anything, best first."""
    texts = text_cells()
    ranked = sorted(
        (column.rank, position) for position, column in enumerate(columns) if column.field == field
    )
    return [position for _, position in ranked if any(texts[row.cells[position]] for row in rows)]


def _find_times(head: Sequence[LogRow], rows_a_round: int, log: LogInput) -> TimeColumn | None:
    columns = head[0].header.columns
    dates, times = filled(columns, "date", head), filled(columns, "time", head)
    ways: list[tuple[Callable[[LogRow], str], LogColumn]] = [
        *((_date_and_time(date, time), columns[time]) for date in dates for time in times),
        *((_cell(position), columns[position]) for position in times + dates),
    ]
    stamps = {row.stamp for row in head}
    if len(stamps) > 1 and len(stamps) * rows_a_round * 4 >= len(head):  # not just once a run
        ways.append((lambda row: row.stamp, LogColumn("")))
    found = []
    for text_of, column in ways:
        texts = list(map(text_of, head))
        date_order = functools.partial(_date_order, log, texts)
        reader = TimeReader(texts, date_order, log.notes, time_unit_s(column), zone_in_name(column.name))
        if sum(reader.read(text) is not None for text in texts) * 2 >= len(texts):
            found.append(TimeColumn(reader, text_of))
    if times and not found:
        raise LogError(
            f"{quoted(head[0].cells[times[0]])} on line {head[0].line:,} is not a time that gputop knows. "
            "Write times like 2024-01-31 15:04:05, or name that column _ in --columns and add --interval."
        )
    return max(found, key=lambda way: way.reader.dated, default=None)


def _cell(position: int) -> Callable[[LogRow], str]:
    return lambda row: row.cells[position]


def _date_and_time(date: int, time: int) -> Callable[[LogRow], str]:
    return lambda row: f"{row.cells[date].strip()} {row.cells[time].strip()}"


def _date_order(log: LogInput, texts: Iterable[str]) -> str | None:
    return log.date_order() or find_date_order(texts)
