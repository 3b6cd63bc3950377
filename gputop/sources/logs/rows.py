"""Finds the headers among the lines of a CSV or dmon log, and cuts the other lines into cells."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gputop.formatting.text import count
from gputop.sources.logs.columns import (
    ALL_UNITS,
    columns_named,
    normalised,
)
from gputop.sources.logs.headers import (
    ENTITY,
    HAS_NUMBER,
    MAX_COLUMNS,
    LogHeader,
    header_after_a_cut,
    is_data,
    parse_header,
    renamed,
    separator_of,
    split,
    too_wide,
)
from gputop.sources.logs.lines import LogLine
from gputop.sources.logs.notes import HOW_TO_LOG, LogError, Notes, quoted
from gputop.sources.logs.reader import LostGpu, check_sample_due, lost_gpu
from gputop.sources.logs.times import leading_time

_MAX_PREAMBLE = 1000
_NOTHING = re.compile(r"[\s,;|\"]*|```\w*\s*|[-=+|: ]{8,}")
_DMON_UNITS = re.compile(r"\s*(?:#.*\b(?:Idx|Id)\b|I[Dd]\b)")
_CONTEXT = ("time", "date", "host")
_DIGITS_AS_ZERO = bytes.maketrans(b"123456789", b"0" * 9)


class LogRow(NamedTuple):
    """A line of cells."""

    header: LogHeader
    line: int
    cells: list[str]
    stamp: str  # the last time that a script wrote outside the cells
    headers_before: int

    @property
    def text(self) -> str:
        return (self.header.separator or " ").join(self.cells)


class RowReader:
    """One pass over a log's rows. The names in `columns` take the place of the header's."""

    def __init__(self, lines: Iterable[LogLine], columns: str | None, notes: Notes) -> None:
        self._lines, self._notes = lines, notes
        self._names = columns.split(",") if columns else None
        self._header: LogHeader | None = None
        self._header_line = ""
        self._preamble: list[tuple[int, str]] = []
        self._stamp = ""
        self._stamp_shape = b""  # of a line that is only a time, since telling that afresh is slow
        self._stamped = False  # rows start with a script's time, outside their cells
        self._open_quote: LogLine | None = None  # it may be the first half of a row
        self._last: list[str] = []
        self.header_count = 0

    def __iter__(self) -> Iterator[LogRow]:
        header, width, last_row_line = None, 0, 0
        for number, line, unfinished in self._lines:
            if number > last_row_line + 1:
                check_sample_due(number, last_row_line)
            if line == self._header_line and line:
                self.header_count += 1
                continue
            if header and not unfinished:
                cells = split(line, header.separator)
                if len(cells) == width and HAS_NUMBER.search(line) and not line.count('"') % 2:
                    self._last, last_row_line = cells, number
                    yield LogRow(header, number, cells, self._stamp, self.header_count)
                    continue
                if self._stamp_shape and _shape(line) == self._stamp_shape:
                    self._stamp = line
                    continue
            found = self._unusual(number, line)
            if self._header is not None:
                if found and (not unfinished or self._is_whole(number, line, found)):
                    self._last, last_row_line = found, number
                    yield LogRow(self._header, number, found, self._stamp, self.header_count)
                header = self._header if self._last and not self._stamped else None
                width = len(self._header.columns)
        if half := self._open_quote:
            self._notes.skip(half.number, half.text)
        if self._header is None:
            raise self._no_header()

    def _unusual(self, number: int, line: str) -> list[str] | None:
        """The cells of a line that is not plainly a row, if it turns out to be one."""
        if self._header and line.count('"') % 2:
            line = self._join_quote(number, line)
        stamp, rest = leading_time(line)
        if _NOTHING.fullmatch(line) or _DMON_UNITS.match(rest):
            return None
        if stamp and not rest.strip() and not (self._header and self._header.has("time")):
            self._stamp, self._stamp_shape = stamp, _shape(line) if line == stamp else b""
            return None
        if self._take_header(rest):
            self._stamp = stamp or self._stamp
            self._stamped = (bool(stamp) and self.header_count == 1) or self._stamped
            return None
        if self._header is None and not self._take_names(number, line, rest):
            return None
        lost = lost_gpu(line)
        cells = self._row_for(lost) if lost else self._fit(line, stamp, rest)
        if cells is None:
            self._notes.skip(number, line)
            self._take_header(header_after_a_cut(line))
        return None if cells is None or self._take_units(cells) else cells

    def _row_for(self, lost: LostGpu) -> list[str] | None:
        """The row that nvidia-smi would have printed, if the log has times and numbers its GPUs."""
        header = self._header
        assert header
        if lost.number is None or not (
            self._last and header.has("index") and (header.has("time") or self._stamp)
        ):
            return None
        kept = {
            c.field: cell for c, cell in zip(header.columns, self._last, strict=True) if c.field in _CONTEXT
        }
        return [(kept | {"index": str(lost.number)}).get(c.field, "[GPU is lost]") for c in header.columns]

    def _join_quote(self, number: int, line: str) -> str:
        """Both halves of a row in which a quoted cell holds a line break. Blank for the first half."""
        half, self._open_quote = self._open_quote, LogLine(number, line)
        if half and half.number == number - 1:
            self._open_quote = None
            return f"{half.text} {line}"
        if half:
            self._notes.skip(half.number, half.text)
        return ""

    def _take_header(self, line: str) -> bool:
        if line != self._header_line or not line:
            header = None if HAS_NUMBER.search(line) else parse_header(line, self._header is None)
            if header is None:
                return False
            if self._names and header.lists_processes == any(
                c.field == "pid" for c in columns_named(self._names)
            ):
                if len(self._names) != len(header.columns):
                    raise self._wrong_count(len(header.columns))
                header = LogHeader(renamed(header.columns, self._names), header.separator)
            self._begin(header)
            self._header_line = line
        self.header_count += 1
        return True

    def _take_names(self, number: int, line: str, rest: str) -> bool:
        """Whether `--columns` fits a line that comes before any header. If not, the line is set aside."""
        if self._names and HAS_NUMBER.search(line) and not line.startswith("#"):
            columns = tuple(columns_named(self._names))
            peeled = rest != line and columns[0].field == "time"
            for text, more in ((rest, peeled), (line, 0)):
                separator = separator_of(text)
                if len(split(text, separator)) + more == len(columns):
                    self._begin(LogHeader(columns, separator))
                    self._stamped = text is not line and not peeled
                    return True
        self._preamble.append((number, line[:4096]))
        if len(self._preamble) > _MAX_PREAMBLE:
            raise self._no_header()
        return False

    def _begin(self, header: LogHeader) -> None:
        if len(header.columns) > MAX_COLUMNS:
            raise too_wide(len(header.columns))
        for number, line in self._preamble:
            if is_data(line):
                self._notes.tally("Skipped {} above the first header", "row", number, line)
        self._header, self._preamble, self._last, self._stamp_shape = header, [], [], b""

    def _fit(self, line: str, stamp: str, rest: str) -> list[str] | None:
        assert self._header
        columns, separator = self._header.columns, self._header.separator
        timed_first = columns[0].field in ("time", "date")
        if stamp and not (self._last or timed_first) and re.search(re.escape(stamp) + r"[:|]?\s", line):
            # The first row tells whether a time that the header lacks shares the first cell.
            self._stamped |= len(split(rest, separator)) == len(split(line, separator))
        for text in (rest, line) if self._stamped else (line, rest):
            cells = split(text, separator)
            if len(cells) > MAX_COLUMNS:
                raise too_wide(len(cells))
            if separator is None and columns[-1].name == "command" and (text is rest or timed_first):
                cells = text.split(None, len(columns) - 1)  # pmon's last cell may hold spaces
            while len(cells) > len(columns) and not cells[-1].strip():
                cells.pop()
            if len(cells) != len(columns) and separator in (",", None):
                # A decimal comma, or a name with spaces, inside a cell.
                cells = re.split(", " if separator else r"\s{2,}", ENTITY.sub("", text).strip())
            if len(cells) == len(columns) and (text is line or self._stamped or not timed_first):
                self._stamp = stamp if stamp and text is rest else self._stamp
                return cells
        cells = split(rest, separator)
        if len(cells) == len(columns) - 1 and HAS_NUMBER.search(rest):
            # `echo "$(date), $(nvidia-smi ...)"` puts the time before the first GPU's row only.
            if timed_first and not stamp and self._last and _is_alike(cells, self._last[1:]):
                return [self._last[0], *cells]
            if timed_first and stamp and len(split(line, separator)) != len(columns):
                return [stamp, *cells]
        cells = split(line, separator)
        if len(cells) < len(columns) and not any(column.name for column in columns[len(cells) :]):
            return cells + [""] * (len(columns) - len(cells))
        text = line if timed_first and not self._stamped else rest
        if (joined := _with_whole_command(text, self._header)) and text is not line:
            self._stamp = stamp or self._stamp
        return joined

    def _take_units(self, cells: list[str]) -> bool:
        """Whether these cells are the header's units, which a spreadsheet may have in a row of their own."""
        assert self._header
        units = [normalised(cell).strip("-[]()") for cell in cells]
        if self._last or not all(unit in ALL_UNITS or not unit for unit in units):
            return False
        columns = zip(self._header.columns, units, strict=True)
        self._header = LogHeader(
            tuple(c._replace(unit=c.unit or u) for c, u in columns), self._header.separator
        )
        return True

    def _is_whole(self, number: int, line: str, cells: list[str]) -> bool:
        """Whether a last line with no line end looks complete. A number cut short is still a number."""
        assert self._header
        cell, before = cells[-1].strip(), (self._last or cells)[-1].strip()
        has_unit = re.search(r"\d ?(?:%|W|MiB|MHz)$|\]$", cell)
        if has_unit or (line.endswith((" ", '"')) and cell) or not self._header.columns[-1].field:
            return True
        if len(cell) >= len(before) and cell[-1:].isdigit() == before[-1:].isdigit():
            self._notes.say(
                f"The last line has no line end. Its last cell, {quoted(cell)}, is taken as whole."
            )
            return True
        self._notes.skip(number, line)
        return False

    def _no_header(self) -> LogError:
        lines = [line for _, line in self._preamble]
        if not lines:
            return LogError("it is empty. Check that the command which wrote it ran.")
        rows = [line for line in lines if is_data(line)]
        if not rows and len(lines) > _MAX_PREAMBLE:
            return LogError(
                f"its first {_MAX_PREAMBLE:,} lines, from {quoted(lines[0])}, hold no header and no table. "
                f"If a GPU log comes later, cut out what is before it. {HOW_TO_LOG}"
            )
        if not rows:
            return LogError(f"it is not a GPU log: it starts with {quoted(lines[0])}. {HOW_TO_LOG}")
        width = len(split(rows[0], separator_of(rows[0])))
        if width > MAX_COLUMNS:
            return too_wide(width)
        if self._names:
            return self._wrong_count(width)
        return LogError(
            f"no header that gputop knows names the {count(width, 'column')} of {quoted(rows[0])}. Add "
            "--columns with the list given to --query-gpu or --query-compute-apps, such as "
            "timestamp,utilization.gpu,memory.used."
        )

    def _wrong_count(self, width: int) -> LogError:
        return LogError(
            f"it has {count(width, 'column')}, and --columns names {len(self._names or ())}. "
            "Name each in order, with _ for one to ignore."
        )


def _with_whole_command(line: str, header: LogHeader) -> list[str] | None:
    """The cells of a process's row whose name holds the separator, which nvidia-smi does not quote."""
    cells, start = line.split(", "), header.command_at
    if start is None or header.separator != "," or len(cells) <= len(header.columns):
        return None
    stop = start + len(cells) - len(header.columns) + 1
    # A number there is rather the PID or the memory of another row, which ran into this one.
    if any(re.match(r"\d|\[", cell) for cell in cells[start + 1 : stop]):
        return None
    return [*cells[:start], ", ".join(cells[start:stop]), *cells[stop:]]


def _shape(line: str) -> bytes:
    """The line with every digit as 0."""
    return line.encode(errors="replace").translate(_DIGITS_AS_ZERO)


def _is_alike(cells: list[str], others: list[str]) -> bool:
    """Whether two rows have their numbers, with the same units, in the same places."""

    def shape(cell: str) -> str | None:
        return match[1] if (match := re.fullmatch(r"\s*[\d.]+\s*(\S{0,3})\s*", cell)) else None

    return all(shape(a) == shape(b) or "[" in a + b for a, b in zip(cells, others, strict=True))
