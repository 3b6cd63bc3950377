"""Tables whose columns drop out by rank as the terminal narrows, and grow as it widens."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from gputop.formatting.units import UNKNOWN
from gputop.ui.lines import Line, Run, clip, plain, text_width
from gputop.ui.theme import FAINT, PLAIN, SELECTED, STRONG

_Row = TypeVar("_Row")
MISSING: Run = (UNKNOWN, FAINT)


@dataclass(frozen=True)
class Column(Generic[_Row]):
    heading: str
    width: int
    rank: int  # the highest goes first when there is no room
    cell: Callable[[_Row, int], Run]  # from the row and the width
    help: str = ""
    left: bool = False
    gap: int = 1  # before it
    most: int = 0  # the width that it may grow to


def fit(columns: Sequence[Column[_Row]], width: int) -> list[Column[_Row]]:
    """The columns that fit, with what room is left shared among those that can grow."""
    kept = list(columns)
    while len(kept) > 1 and _total(kept) > width:
        kept.remove(max(kept, key=lambda column: column.rank))
    widths, spare = [column.width for column in kept], width - _total(kept)
    while spare > 0 and (growing := [n for n, column in enumerate(kept) if widths[n] < column.most][:spare]):
        for n in growing:
            widths[n] += 1
        spare -= len(growing)
    return [replace(column, width=size) for column, size in zip(kept, widths, strict=True)]


def _total(columns: Sequence[Column[_Row]]) -> int:
    return sum(column.gap + column.width for column in columns)


def headings(columns: Sequence[Column[_Row]]) -> Line:
    return [("".join([_padded(column.heading, column) for column in columns]), STRONG)]


def row_line(columns: Sequence[Column[_Row]], row: _Row) -> Line:
    line = []
    for column in columns:
        text, pen = column.cell(row, column.width)
        line.append((_padded(text, column), pen))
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
