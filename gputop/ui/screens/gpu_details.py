"""All that is known of one GPU."""

from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical

from gputop.analysis.owners import unexplained_mib
from gputop.formatting.jobs import describe_allocation, jobs_age
from gputop.formatting.locks import describe_throttle
from gputop.formatting.text import short_name
from gputop.formatting.units import UNKNOWN, format_pid, format_reading
from gputop.model import Gpu, gpu_key, quantities
from gputop.output.status import state_age
from gputop.ui import keys, theme
from gputop.ui.lines import Line, entry, side_by_side
from gputop.ui.process_list import fitted_name, name_of
from gputop.ui.screens.host_page import HostPage
from gputop.ui.screens.page import Scroller
from gputop.ui.shown_host import ShownHost
from gputop.ui.widgets import traces
from gputop.ui.widgets.line_charts import odd_inside, time_chart
from gputop.ui.widgets.owner_list import owner_lines
from gputop.ui.widgets.panel import Panel, TextPanel

_FIGURE_WIDTH = _NAME_WIDTH = 34
_CHART_PERIOD_S = 3  # plotext is slow, so its charts are drawn again no more often than this
_CHART_ROWS = (
    (traces.UTILISATION, traces.MEMORY, traces.POWER),
    (traces.SM_ACTIVITY, traces.TEMPERATURE, traces.CLOCK),
)


class DetailChart(Panel):
    """A plotext chart of one quantity of the selected GPU."""

    DEFAULT_CSS = "DetailChart { width: 1fr; height: 1fr; }"

    def __init__(self, host: ShownHost, trace: traces.Trace) -> None:
        super().__init__()
        self._host, self.trace = host, trace
        self._chart: list[Line] = []
        self._plotted_for: object = None

    def draw(self, width: int, height: int) -> list[Line]:
        host, trace, window = self._host, self.trace, self._host.window
        if (gpu := host.gpu) is None:
            return []
        period = max(_CHART_PERIOD_S, window.span_s / width)
        moment = (
            gpu_key(gpu),
            window,
            host.node.history_reads,
            self.size,
            host.snapshot.monotonic_s // period,
        )
        if moment != self._plotted_for:
            values, top = window.read(gpu, trace, max(width, 2))
            unit, step = 1024 if trace is traces.MEMORY else 1, window.span_s / (len(values) - 1)
            points = tuple(
                (window.span_s - n * step, value and value / unit) for n, value in enumerate(values)
            )
            chart = time_chart(
                points, window.span_s, (top or 1) / unit, trace.pen, width, odd_inside(height - 1)
            )
            self._chart, self._plotted_for = chart, moment
        return [[(f"      {trace.name} ", trace.pen), (trace.now(gpu), theme.STRONG)], *self._chart]


class GpuPage(HostPage):
    """The page of the selected GPU: its state, its memory by owner, charts, and every reading."""

    BINDINGS = keys.bindings(*keys.CHOOSE_GPU, *keys.SPAN, keys.BACK, keys.closing(keys.GPU_DETAILS))
    DEFAULT_CSS = """
    GpuPage #history { height: 1fr; min-height: 11; }
    GpuPage.-tall #history { min-height: 20; }
    GpuPage.-short #history > .row-1 { display: none; }
    """

    def body(self) -> ComposeResult:
        self._about = TextPanel(self._about_lines, "GPU", classes="padded")
        with Scroller():
            yield self._about
            yield TextPanel(self._owner_lines, "Memory by owner", classes="padded")
            with Vertical(id="history", classes="boxed") as history:
                history.border_title = "History"
                for number, row in enumerate(_CHART_ROWS):
                    yield Horizontal(
                        *(DetailChart(self.host, trace) for trace in row), classes=f"row-{number}"
                    )
            yield TextPanel(self._figure_lines, "Readings", classes="padded")

    def redraw(self) -> None:
        if gpu := self.host.gpu:
            self._about.set_titles(
                [(f"GPU {gpu.index}  {short_name(gpu.name or '')}".rstrip(), theme.ACCENT)]
            )
            # The rest of its row takes the place of a chart with no readings.
            for chart in self.query(DetailChart):
                if chart.display != (reported := bool(self.host.window.reported(gpu, [chart.trace]))):
                    chart.display = reported
        super().redraw()

    def _about_lines(self, width: int) -> list[Line]:
        return self._facts(self.host.gpu, width) if self.host.gpu else []

    def _owner_lines(self, width: int) -> list[Line]:
        gpu, lettered = self.host.gpu, theme.uses_letters(self.app)
        return owner_lines(gpu, self.host.marks, self.host.snapshot, width, lettered) if gpu else []

    def _figure_lines(self, width: int) -> list[Line]:
        gpu = self.host.gpu
        return [] if gpu is None or gpu.error else self._figures(gpu, width) + _instances(gpu, width)

    def _facts(self, gpu: Gpu, width: int) -> list[Line]:
        state = f"{gpu.state} {state_age(gpu, self.host.node.snapshot.time)}".strip()
        lines = entry(state, gpu.reason or gpu.error or "", width, label_pen=theme.state_pen(gpu.state))
        if given := gpu.allocation:
            about = (describe_allocation(given), jobs_age(given, self.host.node.snapshot.time))
            lines += entry("Allocated to", ", ".join(filter(None, about)), width)
        lines += entry("Clock held back", _throttling(gpu), width)
        if gpu.lock:
            lines += entry("Lock", self.host.lock_sentence(gpu), width, theme.LOCKED)
        if gpu.memory_shared:
            lines += entry("Memory", _how_shared(gpu), width)
        return lines + entry("UUID", gpu.uuid or UNKNOWN, width)

    def _figures(self, gpu: Gpu, width: int) -> list[Line]:
        energy_j = self.host.node.history.energy_j(gpu)
        figures = [
            (quantity.label, format_reading(getattr(gpu, name), quantity.unit))
            for name, quantity in quantities(Gpu).items()
            if name != "energy_j"
        ]
        figures += [
            ("Remap pending", _yes_no(gpu.remap_pending)),
            ("Remap failed", _yes_no(gpu.remap_failed)),
            ("Energy since start", format_reading(energy_j and energy_j / 3600, "Wh", 1)),
            ("Unlisted memory", format_reading(_unlisted_mib(gpu), "MiB")),
        ]
        figures += [
            (label, format_reading(value, unit))
            for label, value, unit in (
                ("Hotspot temp.", gpu.hotspot_temperature_c, "°C"),
                ("Slows down at", gpu.temperature_limit_c, "°C"),
                ("Borrowed RAM", gpu.borrowed_ram_mib, "MiB"),
                ("Borrowable RAM", gpu.borrowable_ram_mib, "MiB"),
            )
            if value is not None  # most cards have no such thing, so it is not "not reported"
        ]
        known = [
            [(f"{label:<19}", theme.FAINT), (value, theme.PLAIN)]
            for label, value in figures
            if value != UNKNOWN
        ]
        tall = max(1, -(-len(known) // max(1, width // (_FIGURE_WIDTH + 2))))
        lines = side_by_side([known[n : n + tall] for n in range(0, len(known), tall)], _FIGURE_WIDTH)
        unknown = ", ".join(label for label, value in figures if value == UNKNOWN)
        return lines + (entry("Not reported", unknown, width, theme.FAINT) if unknown else [])


def _instances(gpu: Gpu, width: int) -> list[Line]:
    lines: list[Line] = [[]] if gpu.mig else []
    for instance in gpu.mig:
        total = format_reading(instance.memory_total_mib, "MiB")
        rows = [f"{format_reading(instance.memory_used_mib)} of {total}", instance.uuid]
        rows += [
            f"PID {format_pid(process.pid)}, {format_reading(process.memory_mib, 'MiB')}: "
            + fitted_name(name_of(process), _NAME_WIDTH)
            for process in gpu.processes
            if process.mig_uuid == instance.uuid
        ]
        lines += entry(f"MIG {instance.index}", "\n".join(rows), width)
    return lines


def _how_shared(gpu: Gpu) -> str:
    if gpu.borrowable_ram_mib is None:
        return "shared with the host; in use is the sum of this GPU's processes"
    return "the host's RAM that is set aside for it; its free memory and its processes add what it borrows"


def _throttling(gpu: Gpu) -> str:
    if gpu.throttle_reasons is None:
        return UNKNOWN
    return ", ".join(map(describe_throttle, gpu.throttle_reasons)) or "no"


def _yes_no(flag: bool | None) -> str:
    return UNKNOWN if flag is None else "yes" if flag else "no"


def _unlisted_mib(gpu: Gpu) -> float | None:
    """Memory in use that no listed process accounts for, where the list is whole."""
    is_whole = gpu.processes_listed and all(process.memory_mib is not None for process in gpu.processes)
    return unexplained_mib(gpu) if is_whole and not gpu.memory_shared else None
