"""The quantities that are drawn against time, and the charts of the selected GPU."""

from collections.abc import Callable
from typing import NamedTuple

from gputop.analysis.history import History
from gputop.formatting.units import format_reading, format_time
from gputop.model import Gpu, quantities
from gputop.ui import theme
from gputop.ui.lines import Line, line_width, side_by_side, spread
from gputop.ui.widgets.graphs import area, sparkline

_LEAST_CHART_HEIGHT = 5
_TWO_ROWS_HEIGHT = 18


class Trace(NamedTuple):
    quantity: str
    name: str
    pen: str
    full_scale: Callable[[Gpu], float | None]

    def reading(self, gpu: Gpu, value: float | None) -> str:
        unit = quantities(Gpu)[self.quantity].unit
        if unit == "MiB" and value is not None:
            return format_reading(value / 1024, "GiB", 1)
        return format_reading(value, unit)

    def title(self, gpu: Gpu) -> Line:
        line = [(f"{self.name} ", self.pen), (self.reading(gpu, getattr(gpu, self.quantity)), theme.STRONG)]
        return line + [(", shared", self.pen)] * (self is MEMORY and gpu.memory_shared)


UTILISATION = Trace("utilization", "util", theme.ACTIVITY, lambda _: 100)
SM_ACTIVITY = Trace("sm_activity", "SM activity", "cyan", lambda _: 100)
MEMORY = Trace("memory_used_mib", "memory", theme.MEMORY, lambda gpu: gpu.memory_total_mib)
POWER = Trace("power_w", "power", theme.POWER, lambda gpu: gpu.power_limit_w)
TEMPERATURE = Trace("temperature_c", "temperature", "red", lambda _: 100)
CLOCK = Trace("clock_mhz", "clock", "magenta", lambda gpu: gpu.clock_max_mhz)
TRACES = (UTILISATION, MEMORY, POWER, SM_ACTIVITY, TEMPERATURE, CLOCK)


class Window(NamedTuple):
    """The stretch of history that is on screen."""

    history: History
    span_s: float

    def read(self, gpu: Gpu, trace: Trace, columns: int) -> tuple[list[float | None], float | None]:
        """The values, and the top of their scale. With no limit known, that is their peak, rounded up."""
        values = self.history.series(gpu, trace.quantity, self.span_s, columns)
        top = trace.full_scale(gpu)
        if not top and (known := [value for value in values if value is not None]):
            top = 1 << max(int(max(known)), 1).bit_length()
        return values, top

    def sparkline(self, gpu: Gpu, trace: Trace, width: int) -> str:
        return sparkline(*self.read(gpu, trace, width))

    def traces(self, gpu: Gpu) -> list[Trace]:
        """Those that have something to show."""
        return [
            trace
            for trace in TRACES
            if getattr(gpu, trace.quantity) is not None
            or any(value is not None for value in self.history.series(gpu, trace.quantity, self.span_s, 4))
        ]


def gpu_charts(gpu: Gpu, window: Window, width: int, height: int) -> list[Line]:
    """One row of sparklines, or as many charts as have room."""
    traces = window.traces(gpu)
    across = min(3, max(1, width // 24), len(traces))
    if not traces or height < 1:
        return []
    each = (width - 2 * across) // across
    if height < _LEAST_CHART_HEIGHT:
        rows = [[[_labelled_sparkline(gpu, trace, window, each)] for trace in traces[:across]]]
    else:
        groups = [traces[:across]]
        if height >= _TWO_ROWS_HEIGHT and len(traces) > across:
            groups.append(traces[across : 2 * across])
        tall = height // len(groups)
        rows = [[_chart(gpu, trace, window, each, tall) for trace in group] for group in groups]
    return [[(" ", theme.PLAIN), *line] for blocks in rows for line in side_by_side(blocks, each)]


def _labelled_sparkline(gpu: Gpu, trace: Trace, window: Window, width: int) -> Line:
    return [
        (f"{trace.name} ", theme.PLAIN),
        (window.sparkline(gpu, trace, width - len(trace.name) - 1), trace.pen),
    ]


def _chart(gpu: Gpu, trace: Trace, window: Window, width: int, height: int) -> list[Line]:
    values, top = window.read(gpu, trace, width - 1)
    title, scale = trace.title(gpu), [(f"of {trace.reading(gpu, top)}", theme.FAINT)]
    if trace.full_scale(gpu) is None or trace is TEMPERATURE:
        scale = [(f"scale {trace.reading(gpu, top)}", theme.FAINT)]
    if top != 100 or trace is TEMPERATURE:
        title = spread(title, scale, width) if line_width(title + scale) < width else title
    body = [[("│", theme.FAINT), (row, trace.pen)] for row in area(values, top, height - 2)]
    return [title, *body, [(_time_axis(window.span_s, width), theme.FAINT)]]


def _time_axis(span_s: float, width: int) -> str:
    start = f"└ -{format_time(span_s)} "
    middle = f" -{format_time(span_s / 2)} " if width >= 36 and (span_s < 120 or span_s % 120 == 0) else ""
    half = start.ljust((width - len(middle)) // 2, "─") + middle
    return half.ljust(width - 4, "─") + " now"
