"""Memory by owner, drawn as a bar and as stacked bands."""

import bisect
import itertools
from collections.abc import Sequence

from gputop.ui import theme
from gputop.ui.lines import Line, Run
from gputop.ui.owner_marks import UNEXPLAINED, OwnerMark

_EIGHTHS = " ▁▂▃▄▅▆▇█"
_BLANK: Run = (" ", theme.PLAIN)


def stacked_bar(
    parts: Sequence[float], marks: Sequence[OwnerMark], total: float, width: int, lettered: bool
) -> Line:
    """Each part's share of `total`. One that has a third of a cell is shown, at the cost of the largest."""
    edges = [round(min(so_far / total, 1) * width) for so_far in itertools.accumulate(parts, initial=0)]
    cells = [stop - start for start, stop in itertools.pairwise(edges)]
    for place, part in enumerate(parts):
        if not cells[place] and part / total * width > 1 / 3 and max(cells) > 2:
            cells[cells.index(max(cells))] -= 1
            cells[place] = 1
    runs = [mark.run(size, lettered) for mark, size in zip(marks, cells, strict=True) if size]
    return [*runs, ("·" * (width - sum(cells)), theme.FRAME)]


def stacked_area(
    columns: Sequence[Sequence[float] | None],
    marks: Sequence[OwnerMark],
    top: float,
    height: int,
    lettered: bool,
) -> list[Line]:
    """Rows from the top down. A column that is None is a gap, and a known zero is a thin line."""
    drawn: dict[tuple[int, ...], list[Run]] = {}
    cells = []
    for parts, alike in itertools.groupby(columns):  # most columns are like the one before
        levels = tuple(round(min(mib / top, 1) * 8 * height) for mib in itertools.accumulate(parts or ()))
        if levels not in drawn:
            drawn[levels] = _column(levels, marks, height, lettered)
        cells += [drawn[levels] for _ in alike]
    rows = [_joined(row) for row in zip(*cells, strict=True)]
    return rows[::-1]


def _column(levels: Sequence[int], marks: Sequence[OwnerMark], height: int, lettered: bool) -> list[Run]:
    """From the bottom up. `levels` are the top of each band, in eighths of a cell."""
    if not (levels and levels[-1]):
        return [(_EIGHTHS[1], theme.FRAME) if levels else _BLANK, *[_BLANK] * (height - 1)]
    return [_cell(levels, marks, 8 * row, lettered) for row in range(height)]


def _cell(levels: Sequence[int], marks: Sequence[OwnerMark], floor: int, lettered: bool) -> Run:
    """A cell has two colours: of the band that it begins in, and of the one that fills most of the rest."""
    filled = min(levels[-1] - floor, 8)
    if filled <= 0:
        return _BLANK
    inside = [marks[bisect.bisect_right(levels, floor + eighth)] for eighth in range(filled)]
    most = max(reversed(inside), key=inside.count)
    if lettered or most is UNEXPLAINED:
        return most.run(1, lettered) if filled > 2 or not floor else _BLANK
    lower = inside.count(inside[0])
    if filled < 8 or lower == 8:
        return _EIGHTHS[filled], most.pen
    upper = max(inside[lower:], key=inside.count)
    return _EIGHTHS[lower], inside[0].pen if upper is UNEXPLAINED else theme.over(inside[0].pen, upper.pen)


def _joined(cells: Sequence[Run]) -> Line:
    return [
        ("".join([text for text, _ in run]), pen)
        for pen, run in itertools.groupby(cells, lambda cell: cell[1])
    ]
