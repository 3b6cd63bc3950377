"""Sparklines, bars and area charts. Scales are fixed, and a missing value is a gap."""

import functools
from collections.abc import Sequence

_BLOCKS = "▁▂▃▄▅▆▇"  # never a full block, which would run into the row above
_DOTS = "⣀⣤⣶⣿"


def area(values: Sequence[float | None], top: float | None, height: int, rising: str = _DOTS) -> list[str]:
    """Rows from the top down. A known zero is a thin line, so that it differs from a gap."""
    if not top:
        return [" " * len(values)] * height
    scale = len(rising) * height / top
    levels = "".join(["\0" if value is None else chr(max(1, int(value * scale + 0.5))) for value in values])
    return [levels.translate(_glyphs(rising, row)) for row in reversed(range(height))]


def sparkline(values: Sequence[float | None], top: float | None) -> str:
    return area(values, top, 1, _BLOCKS)[0]


def bar(value: float, top: float, width: int) -> str:
    return ("■" * round(min(value / top, 1) * width)).ljust(width, "·")


class _Glyphs(dict[int, str]):
    """What one row of a chart shows for each level."""

    def __init__(self, rising: str, row: int) -> None:
        self._rising, self._floor = rising, len(rising) * row

    def __missing__(self, level: int) -> str:
        glyph = self[level] = (" " + self._rising)[max(0, min(level - self._floor, len(self._rising)))]
        return glyph


_glyphs = functools.cache(_Glyphs)
