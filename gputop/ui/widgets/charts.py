"""Charts of one GPU's history, with a scale, a time axis and a legend."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from gputop.formatting.units import format_time
from gputop.model import Gpu
from gputop.ui import theme
from gputop.ui.lines import Line, Run, crop, line_width
from gputop.ui.shown_host import ShownHost
from gputop.ui.widgets import traces
from gputop.ui.widgets.graphs import Curve, curves
from gputop.ui.widgets.panel import Panel
from gputop.ui.widgets.traces import Trace

SCALE_WIDTH = 4
_LEAST_WIDTH_FOR_SIDE_LEGEND = 48
_LEAST_HEIGHT_FOR_TOP_LEGEND = 9
_LEGEND_PITCH = 19
_MARKS = "*+o"


class Plot(NamedTuple):
    """The drawn rows of a chart, without its axes."""

    rows: list[Line]
    top: float | None  # of the scale
    unit: str = ""


def with_axes(plot: Plot, span_s: float, width: int) -> list[Line]:
    """The plot's rows, with the scale on their left and one more row for the time."""
    height, lines = len(plot.rows), []
    ticks = {height // 2: 0.5} if height > 2 else {}
    for y, row in enumerate(plot.rows):
        share = 1 if y == 0 else ticks.get(y)
        label = _tick(plot.top * share) if plot.top and share else ""
        lines.append(
            [(label.rjust(SCALE_WIDTH - 1), theme.FAINT), ("┤" if label else "│", theme.FRAME), *row]
        )
    start, middle = f" -{format_time(span_s)} ", f" -{format_time(span_s / 2)} "
    room = width - SCALE_WIDTH - len(start) - len(" now")
    if room < 24 or not (span_s < 120 or span_s % 120 == 0):
        middle = ""
    before = max((room - len(middle)) // 2, 0)
    axis = [("0".rjust(SCALE_WIDTH - 1), theme.FAINT), ("┴", theme.FRAME), (start, theme.FAINT)]
    axis += [("─" * before, theme.FRAME), (middle, theme.FAINT)]
    return [*lines, [*axis, ("─" * (room - before - len(middle)), theme.FRAME), (" now", theme.FAINT)]]


def _tick(value: float) -> str:
    return f"{value:.0f}" if value >= 9.95 else f"{round(value, 1):g}"


def curve_marks(app: Any) -> Sequence[str | None]:
    """What each curve of a chart is drawn with. None is braille."""
    return _MARKS if theme.uses_letters(app) else [None] * len(_MARKS)


class Chart(Panel):
    """A chart of the selected GPU. The legend is beside it, or above it where it is narrow."""

    DEFAULT_CSS = "Chart { width: 1fr; height: 1fr; border: round $pen-frame; }"

    def __init__(self, host: ShownHost, **options: Any) -> None:
        super().__init__(**options)
        self.host = host

    def heading(self, gpu: Gpu) -> Run:
        raise NotImplementedError

    def legend(self, gpu: Gpu) -> list[tuple[Line, str]]:
        """A label and a reading for each row."""
        raise NotImplementedError

    def plot(self, gpu: Gpu, width: int, height: int) -> Plot:
        raise NotImplementedError

    def has_legend_beside(self, width: int, height: int) -> bool:
        return width >= _LEAST_WIDTH_FOR_SIDE_LEGEND

    def legend_width(self, width: int) -> int:
        return 17

    def inputs(self) -> object:
        return self.host.picture()

    def draw(self, width: int, height: int) -> list[Line]:
        if (gpu := self.host.gpu) is None:
            return []
        legend = self.legend(gpu)
        beside = self.has_legend_beside(width, height)
        legend_width = self.legend_width(width)
        width -= legend_width + 3 if beside else 1
        plot = self.plot(gpu, max(width - SCALE_WIDTH, 1), max(height - 1 - (not beside), 1))
        self.set_titles([self.heading(gpu)], note=[(plot.unit, theme.FAINT)] if plot.unit else None)
        lines = with_axes(plot, self.host.span_s, width)
        if not beside:
            return [_legend_row(legend, width), *lines]
        for y, (label, reading) in enumerate(legend[: len(lines)]):
            label = crop(label, 0, legend_width - len(reading))
            lines[y] = [*crop(lines[y], 0, width + 2), *label, (reading, theme.STRONG)]
        return lines


def _legend_row(legend: list[tuple[Line, str]], width: int) -> Line:
    """In fixed places above the plot where there is room, or else as many as fit."""
    each = min((width - SCALE_WIDTH) // max(len(legend), 1), _LEGEND_PITCH)
    items = [[*label, (f" {reading}", theme.STRONG)] for label, reading in legend]
    if all(line_width(item) + 2 <= each for item in items):
        return [(" " * SCALE_WIDTH, theme.PLAIN), *(run for item in items for run in crop(item, 0, each))]
    row: Line = []
    for label, reading in legend:
        item = [(" ", theme.PLAIN), *label, (f" {reading.replace(' ', '')}", theme.STRONG)]
        if reading and line_width(row + item) <= width + 1:
            row += item
    return row


class CurveChart(Chart):
    """Related quantities on one scale, on which 100 is the most that each can be."""

    def __init__(self, host: ShownHost, title: str, charted: Sequence[Trace], **options: Any) -> None:
        super().__init__(host, **options)
        self._title, self._charted = title, charted

    def _marked(self, gpu: Gpu) -> list[tuple[Trace, str | None]]:
        """Those that the card reports, or else the first, whose dash says that it is unknown."""
        reported = self.host.window.reported(gpu, self._charted) or self._charted[:1]
        return list(zip(reported, curve_marks(self.app), strict=False))

    def has_legend_beside(self, width: int, height: int) -> bool:
        """Its legend is short, so beside a tall chart it would leave a strip empty."""
        return super().has_legend_beside(width, height) and height < _LEAST_HEIGHT_FOR_TOP_LEGEND

    def heading(self, gpu: Gpu) -> Run:
        return self._title, f"bold {self._charted[0].pen}"

    def legend(self, gpu: Gpu) -> list[tuple[Line, str]]:
        return [
            ([(f"{mark or '━'} ", trace.pen), (trace.name, theme.PLAIN)], trace.now(gpu))
            for trace, mark in self._marked(gpu)
        ]

    def _curves(self, gpu: Gpu, width: int) -> list[Curve]:
        return [self.host.window.curve(gpu, trace, width, mark) for trace, mark in self._marked(gpu)]

    def plot(self, gpu: Gpu, width: int, height: int) -> Plot:
        drawn = self._curves(gpu, width)
        tops = [
            trace.reading(curve.top)
            for (trace, _), curve in zip(self._marked(gpu), drawn, strict=True)
            if curve.top and curve.top != 100
        ]
        unit = f"% of {', '.join(tops)}" if tops else "%"
        if traces.TEMPERATURE in self._charted:
            unit = f"°C, {unit}"
        return Plot(curves(drawn, width, height), 100, unit)


class TrafficChart(CurveChart):
    """Both directions of a link, on a scale that fits their peak."""

    def plot(self, gpu: Gpu, width: int, height: int) -> Plot:
        drawn = self._curves(gpu, width)
        top = max(curve.top or 0 for curve in drawn)
        if not top:
            return Plot([[(" not reported", theme.FAINT)], *[[]] * (height - 1)], None)
        size, unit = (1024, "GiB/s") if top >= 1000 else (1, "MiB/s")
        return Plot(curves([curve._replace(top=top) for curve in drawn], width, height), top / size, unit)
