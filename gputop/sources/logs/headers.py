"""Recognises the header lines of a CSV or dmon log, and cuts lines into cells."""

import csv
import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass

from gputop.model import Gpu, quantities
from gputop.sources.logs.columns import LogColumn, columns_named, is_dmon, normalised, trailing_name
from gputop.sources.logs.notes import LogError

MAX_COLUMNS = 1024
_SEPARATORS = (";", "\t", ",", "|", None)  # None is any run of spaces
HAS_NUMBER = re.compile(r"(?:^|[,;\t|]|  )[ \"]*-?\d")
ENTITY = re.compile(r"^\s*GPU +(?=\d)")
# By their letters. In a list of processes, `name` is the process's.
COMMAND_NAMES = ("processname", "name", "command", "cmd")


@dataclass(frozen=True)
class LogHeader:
    """The columns that a header line names."""

    columns: tuple[LogColumn, ...]
    separator: str | None

    def has(self, *fields: str) -> bool:
        return not self._fields.isdisjoint(fields)

    @functools.cached_property
    def _fields(self) -> frozenset[str]:
        return frozenset(column.field for column in self.columns)

    @functools.cached_property
    def lists_processes(self) -> bool:
        return self.has("pid")

    @functools.cached_property
    def command_at(self) -> int | None:
        """The position of the process's name, in a list of processes."""
        named = (position for position, column in enumerate(self.columns) if letters(column) in COMMAND_NAMES)
        return next(named, None) if self.lists_processes else None


def letters(column: LogColumn) -> str:
    return re.sub(r"[\W_]", "", normalised(column.name))


def too_wide(width: int) -> LogError:
    return LogError(f"it has {width:,} columns, and the limit is {MAX_COLUMNS:,}. Cut out those you need.")


def split(line: str, separator: str | None) -> list[str]:
    if separator is None:
        return ENTITY.sub("", line).split()
    # A reader for each line, since one for the whole log would let a stray quote swallow the rest.
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True)) or [""]


def separator_of(line: str) -> str | None:
    found = next((separator for separator in _SEPARATORS if separator and separator in line), None)
    return found or (None if len(line.split()) > 2 else ",")


def is_data(line: str) -> bool:
    cells = split(line, separator_of(line))
    return sum(bool(re.match(r"\s*(?:-?\d|\[?N)", cell)) for cell in cells) * 2 > len(cells)


def header_after_a_cut(line: str) -> str:
    """The header, if any, that a new run appended to the last, unfinished row of one that was killed."""
    cells = line.split(", ")
    if HAS_NUMBER.search(line) and not HAS_NUMBER.search(cells[-1]):
        for position, column in enumerate(columns_named(cells[1:]), 1):
            if column.field and (first := trailing_name(cells[position - 1])):
                return ", ".join([first, *cells[position:]])
    return ""


def parse_header(line: str, is_first: bool) -> LogHeader | None:
    text = line.strip(" ").removeprefix("#")
    separator = separator_of(text)
    if separator == "," and is_dmon(text.split()):
        separator = None
    names = split(text, separator)
    if len(names) > MAX_COLUMNS:
        raise too_wide(len(names))
    if separator is None and not is_dmon(names):
        names, separator = [text], ","
    if separator is None and "command" in names:  # pmon's last column, which takes the rest of each row
        names = names[: names.index("command") + 1]
    header = LogHeader(tuple(columns_named(names)), separator)
    known = [column for column in header.columns if column.field]
    if not header.has(*quantities(Gpu), "pid", "throttle_reasons"):
        return header if len(known) > 1 else None
    # One known word alone may be a title, or the name of a group of columns.
    return header if len(known) > 1 or is_first or "." in known[0].name else None


def renamed(columns: Sequence[LogColumn], names: Sequence[str]) -> tuple[LogColumn, ...]:
    pairs = zip(columns, columns_named(names), strict=True)
    return tuple(new._replace(unit=new.unit or old.unit) for old, new in pairs)
