"""Table columns. They drop out by rank as the terminal narrows, and grow as it widens."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Generic, TypeVar

from gputop.formatting.units import UNKNOWN
from gputop.ui.lines import Line, Run, clip, line_width, plain, text_width
from gputop.ui.theme import FAINT, PLAIN, SELECTED, STRONG

_Row = TypeVar("_Row")
MISSING: Run = (UNKNOWN, FAINT)
BLANK: Run = ("", PLAIN)


@dataclass(frozen=True)
class Column(Generic[_Row]):
    """All that is known of a column. The table, the sort menu, the settings and the help read it."""

    name: str  # in config.toml and --sort, so it may not change
    heading: str
    width: int
    rank: int  # the highest goes first when there is no room
    cell: Callable[[_Row, int], Run | Line]  # from the row and the width; a Line must fit
    help: str
    _: KW_ONLY
    left: bool = False
    gap: int = 1  # before it
    most: int = 0  # the width that it may grow to
    needs: Callable[[Any], object] | None = None  # it is shown once this has been true of some row's subject
    sort_key: Callable[[Any], Any] | None = None  # None from it is unknown, and sorts last
    largest_first: bool = True


class Reported(set[str]):
    """The names of the columns that have something to show. One stays once it is here, so nothing jumps."""

    def look_at(self, columns: Sequence[Column[Any]], subjects: Sequence[Any]) -> None:
        for column in columns:
            if column.name not in self and (column.needs is None or any(map(column.needs, subjects))):
                self.add(column.name)


def chosen(columns: Sequence[Column[_Row]], names: Sequence[str]) -> list[Column[_Row]]:
    """The columns that a setting names, in its order. With no names, all."""
    by_name = {column.name: column for column in columns}
    return [by_name[name] for name in names or by_name]


def fit(columns: Sequence[Column[_Row]], width: int) -> list[Column[_Row]]:
    """The columns that fit, with what room is left shared among those that can grow."""
    kept = list(columns)
    while len(kept) > 1 and total_width(kept) > width:
        kept.remove(max(kept, key=lambda column: column.rank))
    widths, spare = [column.width for column in kept], width - total_width(kept)
    while spare > 0 and (growing := [n for n, column in enumerate(kept) if widths[n] < column.most][:spare]):
        for n in growing:
            widths[n] += 1
        spare -= len(growing)
    return [replace(column, width=size) for column, size in zip(kept, widths, strict=True)]


def total_width(columns: Sequence[Column[_Row]]) -> int:
    return sum(column.gap + column.width for column in columns)


def column_at(columns: Sequence[Column[_Row]], x: int) -> Column[_Row] | None:
    return next((column for n, column in enumerate(columns, 1) if x < total_width(columns[:n])), None)


def headings(columns: Sequence[Column[_Row]], marked: str | None = None) -> Line:
    return [(_padded(c.heading, c), "bold accent" if c.name == marked else STRONG) for c in columns]


def row_line(columns: Sequence[Column[_Row]], row: _Row) -> Line:
    line: Line = []
    for column in columns:
        cell = column.cell(row, column.width)
        if isinstance(cell, tuple):
            line.append((_padded(cell[0], column), cell[1]))
        elif column.left:
            line += [(" " * column.gap, PLAIN), *cell, (" " * (column.width - line_width(cell)), PLAIN)]
        else:
            line += [(" " * (column.gap + column.width - line_width(cell)), PLAIN), *cell]
    return line


def highlighted(line: Line, width: int) -> Line:
    text = plain(line)
    return [(text + " " * (width - text_width(text)), SELECTED)]


def _padded(text: str, column: Column[_Row]) -> str:
    spare = column.width - (len(text) if text.isascii() else text_width(text))
    if spare < 0:
        text, spare = clip(text, column.width), 0
    return " " * column.gap + text + " " * spare if column.left else " " * (column.gap + spare) + text


def figure(value: float | None, unit: str = "", pen: str = PLAIN) -> Run:
    return MISSING if value is None else (f"{value:.0f}{unit}", pen)
