"""Line charts in text. plotext has one global figure, so draw from one thread only."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

# plotext takes colours by number; these are the terminal's own, so they suit light and dark alike.
COLOURS = {"red": 1, "green": 2, "yellow": 3, "blue": 4, "magenta": 5, "cyan": 6}
_COLOUR_CODE = re.compile(r"\x1b\[([\d;]*)m")
_Range = tuple[float, float]


class Series(NamedTuple):
    """Points in order of x. A y of None is a gap. Reduce long data to about the chart's width first."""

    xs: Sequence[float]
    ys: Sequence[float | None]
    colour: str = "cyan"  # a key of COLOURS
    marker: str | None = None  # a character to mark each point with, in place of a line


def line_chart(
    series: Sequence[Series],
    width: int,
    height: int,
    *,
    x_range: _Range | None = None,
    y_range: _Range | None = None,
    x_ticks: Mapping[float, str] | None = None,
    y_ticks: Mapping[float, str] | None = None,
    colour: bool = False,
) -> list[str]:
    """The chart's lines, with a frame and ticks. With `colour` they hold ANSI codes."""
    import plotext  # 20 ms, which most runs never need

    x_low, x_high = _widened(x_range or _extent([x for one in series for x in one.xs]))
    y_low, y_high = _widened(y_range or _extent([y for one in series for y in one.ys if y is not None]))
    plotext.clear_figure()
    plotext.theme("clear")
    plotext.limit_size(False, False)
    plotext.plot_size(width, height)
    plotext.xlim(x_low, x_high)
    plotext.ylim(y_low, y_high)
    for set_ticks, ticks in ((plotext.xticks, x_ticks), (plotext.yticks, y_ticks)):
        if ticks is not None:
            set_ticks(list(ticks), list(ticks.values()))
    plotext.scatter([x_low], [y_low], marker=" ")  # without a point, plotext draws no ticks
    for one in series:
        draw = plotext.scatter if one.marker else plotext.plot
        for xs, ys in _stretches(one, x_low, x_high):
            # A point far outside the axes takes plotext many seconds.
            ys = [min(y_high, max(y_low, y)) for y in ys]
            draw(xs, ys, marker=one.marker or "braille", color=COLOURS[one.colour])
    text: str = plotext.build()
    if not colour:
        text = _COLOUR_CODE.sub("", text)
    return text.splitlines()[:height]


def colour_runs(line: str) -> list[tuple[str, str | None]]:
    """A coloured line of a chart, as text and the name of its colour."""
    names = {f"38;5;{number}": name for name, number in COLOURS.items()}
    parts = _COLOUR_CODE.split(line)
    return [
        (text, names.get(code)) for code, text in zip(["0", *parts[1::2]], parts[::2], strict=True) if text
    ]


def _stretches(series: Series, x_low: float, x_high: float) -> Iterator[tuple[list[float], list[float]]]:
    points = (
        (x, y) if y is not None and math.isfinite(y) and x_low <= x <= x_high else None
        for x, y in zip(series.xs, series.ys, strict=True)
    )
    for _, group in itertools.groupby(points, key=bool):
        if known := [point for point in group if point]:
            yield [x for x, _ in known], [y for _, y in known]


def _extent(values: Sequence[float]) -> _Range:
    finite = [value for value in values if math.isfinite(value)]
    return min(finite, default=0), max(finite, default=1)


def _widened(extent: _Range) -> _Range:
    low, high = extent
    return (low, high) if high > low else (low - 1, low + 1)
