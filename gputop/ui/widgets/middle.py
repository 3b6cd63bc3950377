"""The middle of the dashboard, and the views of it that `v` goes through."""

import math
from collections.abc import Callable, Iterable

from textual import events
from textual.app import ComposeResult
from textual.containers import Horizontal
from textual.geometry import Region
from textual.widget import Widget

from gputop.formatting.units import format_time
from gputop.model import Gpu, gpu_key
from gputop.ui import theme
from gputop.ui.lines import Line, line_width, side_by_side
from gputop.ui.shown_host import ShownHost
from gputop.ui.widgets import traces
from gputop.ui.widgets.charts import (
    SCALE_WIDTH,
    CurveChart,
    Plot,
    TrafficChart,
    curve_marks,
    with_axes,
)
from gputop.ui.widgets.graphs import curves
from gputop.ui.widgets.memory_chart import MemoryChart
from gputop.ui.widgets.panel import Panel

_LEAST_CELL_WIDTH, _LEAST_CELL_HEIGHT = 13, 3
_BEST_SHAPE = 5  # columns to a row


class GpuGrid(Panel):
    """A small chart for every GPU."""

    DEFAULT_CSS = "GpuGrid { height: 1fr; border: round $pen-frame; }"
    _CHARTED = (traces.UTILISATION, traces.MEMORY)

    def __init__(self, host: ShownHost) -> None:
        super().__init__()
        self._host = host
        self._places: list[tuple[Region, str]] = []  # where each GPU's chart is, and its key

    def inputs(self) -> object:
        return self._host.picture()

    def draw(self, width: int, height: int) -> list[Line]:
        gpus = self._host.snapshot.gpus
        if not gpus:
            return []
        across, down = _grid(len(gpus), width, height)
        start = gpus.index(self._host.gpu) // (across * down) * across * down
        shown = gpus[start : start + across * down]
        legend = [
            (f"{mark or '━'} {trace.name}  ", trace.pen)
            for trace, mark in zip(self._CHARTED, curve_marks(self.app), strict=False)
        ]
        title = "Every GPU" if len(shown) == len(gpus) else f"GPUs {shown[0].index}-{shown[-1].index}"
        span = (f"%, last {format_time(self._host.span_s)}", theme.FAINT)
        self.set_titles([(title, f"bold {theme.ACTIVITY}")], note=[*legend, span])
        cells = [self._cell(gpu, width // across - 1, height // down) for gpu in shown]
        rows = [side_by_side(cells[n : n + across], width // across, 0) for n in range(0, len(cells), across)]
        gap: list[Line] = [[]] * (height % down == down - 1)
        wide, tall = width // across, height // down + len(gap)
        self._places = [
            (Region(n % across * wide, n // across * tall, wide, tall), gpu_key(gpu))
            for n, gpu in enumerate(shown)
        ]
        return [line for row in rows for line in (*row, *gap)]

    def on_mouse_down(self, event: events.MouseDown) -> None:
        for place, key in self._places:
            if (at := event.get_content_offset(self)) is not None and place.contains_point(at):
                self._host.select_gpu(key)
        self.app.redraw()

    def _cell(self, gpu: Gpu, width: int, height: int) -> list[Line]:
        inner, has_axis = max(width - SCALE_WIDTH, 1), height > 4
        drawn = [
            self._host.window.curve(gpu, trace, inner, mark)
            for trace, mark in zip(self._CHARTED, curve_marks(self.app), strict=False)
        ]
        plot = Plot(curves(drawn, inner, max(height - 1 - has_axis, 1)), 100)
        number = (
            (f" ▸{gpu.index} ", theme.ACCENT) if gpu is self._host.gpu else (f"  {gpu.index} ", theme.STRONG)
        )
        title = [number, (gpu.state, theme.state_pen(gpu.state))]
        for trace in self._CHARTED:
            if line_width(title) + len(reading := f"  {trace.now(gpu)}") <= width:
                title.append((reading, trace.pen))
        return [title, *with_axes(plot, self._host.span_s, width)][:height]


def _grid(count: int, width: int, height: int) -> tuple[int, int]:
    """Cells across and down: enough for all if that can be, with few left empty, and in a good shape."""
    most_across, most_down = max(width // _LEAST_CELL_WIDTH, 1), max(height // _LEAST_CELL_HEIGHT, 1)
    grids = [(across, math.ceil(count / across)) for across in range(1, min(count, most_across) + 1)]

    def badness(grid: tuple[int, int]) -> float:
        across, down = grid
        return abs(math.log(width / across / (height / down) / _BEST_SHAPE)) + (across * down - count)

    return min(
        (grid for grid in grids if grid[1] <= most_down), key=badness, default=(most_across, most_down)
    )


def _one_gpu(host: ShownHost) -> Iterable[Widget]:
    yield MemoryChart(host)
    yield CurveChart(host, "Activity and power", (traces.UTILISATION, traces.SM_ACTIVITY, traces.POWER))
    yield CurveChart(host, "Heat and clock", (traces.TEMPERATURE, traces.CLOCK), classes="if-wide")


def _links(host: ShownHost) -> Iterable[Widget]:
    yield TrafficChart(host, "PCIe", traces.PCIE)
    yield TrafficChart(host, "NVLink", traces.NVLINK)


# By their names in config.toml.
VIEWS: dict[str, Callable[[ShownHost], Iterable[Widget]]] = {
    "gpu": _one_gpu,
    "all": lambda host: [GpuGrid(host)],
    "links": _links,
    "none": lambda _: [],
}


class Middle(Horizontal):
    """The area between the two tables, which holds the charts of the chosen view."""

    def __init__(self, host: ShownHost) -> None:
        super().__init__()
        self._host = host
        self._view: str | None = None  # the one that is composed

    def compose(self) -> ComposeResult:
        self._view = self._host.config.view
        yield from VIEWS[self._view](self._host)

    def follow_setting(self) -> None:
        if self._view not in (None, self._host.config.view):
            self._view = self._host.config.view
            self.refresh(recompose=True)
