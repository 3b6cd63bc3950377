"""Sparklines, bars and lines. Scales are fixed, and a missing value is a gap."""

from collections.abc import Sequence
from typing import NamedTuple

from gputop.ui import theme
from gputop.ui.lines import Line

Values = Sequence[float | None]
_BLOCKS = "▁▂▃▄▅▆▇"  # never a full block, which would run into the row above
_BRAILLE = 0x2800
_BITS = ((0x40, 0x04, 0x02, 0x01), (0x80, 0x20, 0x10, 0x08))  # a cell's left and right dots, from the bottom
_SHADE = 0x82  # two dots in a cell: fewer read as rules, and more hide the lines that cross them
_LEAST_SHADED_HEIGHT = 5
_BAR_STEPS = 5


def sparkline(values: Values, top: float | None) -> str:
    """A known zero is a thin line, so that it differs from a gap."""
    if not top:
        return " " * len(values)
    scale, highest = len(_BLOCKS) / top, len(_BLOCKS) - 1
    return "".join(
        [" " if v is None else _BLOCKS[max(0, min(int(v * scale - 0.5), highest))] for v in values]
    )


def bar(share: float, width: int, pen: str) -> Line:
    """`share` of the width is filled."""
    filled = round(min(share, 1) * width)
    edges = [min(filled, width * step // _BAR_STEPS) for step in range(_BAR_STEPS + 1)]
    steps = [
        ("■" * (edges[step + 1] - edges[step]), theme.shaded(pen, (step + 1) / _BAR_STEPS))
        for step in range(_BAR_STEPS)
    ]
    return [*steps, ("·" * (width - filled), theme.FRAME)]


class Curve(NamedTuple):
    """One line of a chart."""

    values: Values  # two for each cell
    top: float | None
    pen: str
    mark: str | None = None  # drawn in place of braille, where colour cannot tell curves apart
    filled: bool = False  # the cells beneath it are shaded


def curves(drawn: Sequence[Curve], width: int, height: int) -> list[Line]:
    """Rows from the top down. Where curves cross, the first gives the cell its colour."""
    rows: list[dict[int, tuple[int, Curve]]] = [{} for _ in range(height)]
    for curve in reversed(drawn):
        before = None
        for x, level in enumerate(_levels(curve, height)):
            if level is not None:
                for y in (level,) if before is None or before == level else _step(before, level):
                    row = rows[y >> 2]
                    row[x >> 1] = (row.get(x >> 1, (0,))[0] | _BITS[x & 1][y & 3], curve)
            before = level
    for curve in drawn:
        if curve.filled and not curve.mark and height >= _LEAST_SHADED_HEIGHT:
            _shade(rows, curve)
    return [_curve_row(row, width) for row in reversed(rows)]


def _levels(curve: Curve, height: int) -> list[int | None]:
    """The row of dots that each value lies in, from the bottom."""
    top, highest = curve.top, 4 * height - 1
    if not top:
        return []
    return [None if v is None else max(0, min(int(v / top * 4 * height), highest)) for v in curve.values]


def _step(before: int, level: int) -> range:
    """The rows of dots that join a level to the one before it."""
    return range(before + 1, level + 1) if level > before else range(level, before)


def _shade(rows: list[dict[int, tuple[int, Curve]]], curve: Curve) -> None:
    """Dots in each cell that is wholly beneath the curve, and that no line crosses."""
    shade = (_SHADE, curve._replace(pen=f"{theme.FAINT} {curve.pen}"))
    for x, pair in enumerate(zip(curve.values[::2], curve.values[1::2], strict=True)):
        if curve.top and pair[0] is not None and pair[1] is not None:
            for row in rows[: int(min(pair[0], pair[1]) / curve.top * len(rows))]:
                row.setdefault(x, shade)


def _curve_row(row: dict[int, tuple[int, Curve]], width: int) -> Line:
    line: Line = []
    text, pen, at = "", theme.PLAIN, 0
    for x, (dots, curve) in sorted(row.items()):
        if curve.pen != pen:
            line.append((text, pen))
            text, pen = "", curve.pen
        text += " " * (x - at) + (curve.mark or chr(_BRAILLE + dots))
        at = x + 1
    return [*line, (text + " " * (width - at), pen)]
