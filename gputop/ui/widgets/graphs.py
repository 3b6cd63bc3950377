"""Sparklines, bars and area charts in block characters. Scales are fixed, and a missing value is a gap."""

import functools
from collections.abc import Sequence

_RISING = "▁▂▃▄▅▆▇█"
_WIDENING = " ▏▎▍▌▋▊▉"


def area(values: Sequence[float | None], top: float | None, height: int) -> list[str]:
    """Rows from the top down. A known zero is a thin line, so that it differs from a gap."""
    if not top:
        return [" " * len(values)] * height
    scale = 8 * height / top
    levels = "".join(["\0" if value is None else chr(max(1, int(value * scale + 0.5))) for value in values])
    return [levels.translate(_glyphs(row)) for row in reversed(range(height))]


def sparkline(values: Sequence[float | None], top: float | None) -> str:
    return area(values, top, 1)[0]


def bar(value: float, top: float, width: int) -> str:
    whole, eighths = divmod(round(min(value / top, 1) * width * 8), 8)
    return "█" * whole + _WIDENING[eighths].strip()


class _Glyphs(dict[int, str]):
    """What one row of a chart shows for each level, in eighths of a cell."""

    def __init__(self, row: int) -> None:
        self._floor = 8 * row

    def __missing__(self, level: int) -> str:
        glyph = self[level] = _RISING[min(level - self._floor, 8) - 1] if level > self._floor else " "
        return glyph


_glyphs = functools.cache(_Glyphs)
