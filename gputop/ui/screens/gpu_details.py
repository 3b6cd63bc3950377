"""All that is known of one GPU."""

from typing import TYPE_CHECKING

from gputop.formatting.text import short_name
from gputop.formatting.units import UNKNOWN, format_pid, format_reading
from gputop.model import THROTTLE_REASONS, Gpu, gpu_key, quantities
from gputop.output.status import state_age
from gputop.ui import keys, theme
from gputop.ui.lines import Line, side_by_side
from gputop.ui.locking import lock_sentence
from gputop.ui.screens.host_page import HostPage
from gputop.ui.screens.page import entry
from gputop.ui.widgets.line_charts import time_chart
from gputop.ui.widgets.process_table import fitted_name, name_of
from gputop.ui.widgets.traces import MEMORY, Trace

if TYPE_CHECKING:
    from gputop.ui.screens.dashboard import Dashboard

_FIGURE_WIDTH = _NAME_WIDTH = 34
_LEAST_CHART_HEIGHT = 8
_CHART_PERIOD_S = 3  # plotext is dear, so its charts are drawn again no more often than this


class GpuDetails(HostPage):
    bindings = keys.GPU_DETAILS

    def __init__(self, dashboard: "Dashboard") -> None:
        super().__init__(dashboard)
        self._plots: dict[Trace, list[Line]] = {}
        self._plotted: object = None

    def step_gpu(self, step: int) -> None:
        self.dashboard.step_gpu(step)

    def select_gpu(self, number: int) -> None:
        self.dashboard.select_gpu(number)

    def step_span(self, step: int) -> None:
        self.dashboard.step_span(step)

    def title(self) -> Line:
        gpu = self.dashboard.gpu
        return [(f"GPU {gpu.index}  {short_name(gpu.name or '')}".rstrip(), theme.STRONG)] if gpu else []

    def body(self, width: int, rows: int) -> list[Line]:
        gpu = self.dashboard.gpu
        if gpu is None:
            return []
        facts = self._facts(gpu, width)
        figures = [] if gpu.error else self._figures(gpu, width) + _instances(gpu, width)
        charts = self._charts(gpu, width, rows - len(facts) - len(figures) - 1)
        return [*facts, *charts, [], *figures]

    def _facts(self, gpu: Gpu, width: int) -> list[Line]:
        state = f"{gpu.state} {state_age(gpu, self.dashboard.node.snapshot.time)}".strip()
        lines = entry(state, gpu.reason or gpu.error or "", width, label_pen=theme.state_pen(gpu.state))
        lines += entry("Clock held back", _throttling(gpu), width)
        if gpu.lock:
            lines += entry("Lock", lock_sentence(gpu, self.dashboard.holds(gpu)), width, theme.LOCKED)
        if gpu.memory_shared:
            lines += entry("Memory", "shared with the host; in use is the sum of this GPU's processes", width)
        return lines + entry("UUID", gpu.uuid or UNKNOWN, width)

    def _figures(self, gpu: Gpu, width: int) -> list[Line]:
        energy_j = self.dashboard.node.history.energy_j(gpu)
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
        known = [
            [(f" {label:<19}", theme.FAINT), (value, theme.PLAIN)]
            for label, value in figures
            if value != UNKNOWN
        ]
        tall = max(1, -(-len(known) // max(1, width // (_FIGURE_WIDTH + 2))))
        lines = side_by_side([known[n : n + tall] for n in range(0, len(known), tall)], _FIGURE_WIDTH)
        unknown = ", ".join(label for label, value in figures if value == UNKNOWN)
        return lines + (entry("Not reported", unknown, width, theme.FAINT) if unknown else [])

    def _charts(self, gpu: Gpu, width: int, room: int) -> list[Line]:
        window = self.dashboard.window
        traces = window.traces(gpu)
        if not traces:
            return []
        across = min(max(1, width // 26), 3, len(traces))
        traces = traces[: across * (2 if room >= 22 else 1)]
        groups = [traces[n : n + across] for n in range(0, len(traces), across)]
        each, height = max((width - 1) // across - 1, 1), chart_height(room // len(groups) - 2)
        period = max(_CHART_PERIOD_S, window.span_s / each)
        moment = (
            gpu_key(gpu),
            traces,
            window.span_s,
            each,
            height,
            self.dashboard.node.snapshot.monotonic_s // period,
        )
        if moment != self._plotted:
            self._plotted, self._plots = (
                moment,
                {trace: self._plot(gpu, trace, each, height) for trace in traces},
            )
        lines: list[Line] = []
        for group in groups:
            blocks = [[[("      ", theme.PLAIN), *trace.title(gpu)], *self._plots[trace]] for trace in group]
            lines += [[], *side_by_side(blocks, each, 1)]
        return lines

    def _plot(self, gpu: Gpu, trace: Trace, width: int, height: int) -> list[Line]:
        window = self.dashboard.window
        values, top = window.read(gpu, trace, max(width, 2))
        unit = 1024 if trace is MEMORY else 1
        step = window.span_s / (len(values) - 1)
        points = tuple((window.span_s - n * step, value and value / unit) for n, value in enumerate(values))
        return time_chart(points, window.span_s, (top or 1) / unit, trace.pen, width, height)


def chart_height(room: int) -> int:
    """Even, which leaves an odd number of rows inside the frame, so that the middle tick has its own."""
    return max(_LEAST_CHART_HEIGHT, room - room % 2)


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


def _throttling(gpu: Gpu) -> str:
    if gpu.throttle_reasons is None:
        return UNKNOWN
    reasons = [
        THROTTLE_REASONS[name].meaning if name in THROTTLE_REASONS else name for name in gpu.throttle_reasons
    ]
    return ", ".join(reasons) or "no"


def _yes_no(flag: bool | None) -> str:
    return UNKNOWN if flag is None else "yes" if flag else "no"


def _unlisted_mib(gpu: Gpu) -> float | None:
    """Memory in use that no listed process accounts for."""
    held = [process.memory_mib for process in gpu.processes if process.memory_mib is not None]
    if (
        gpu.memory_used_mib is None
        or gpu.memory_shared
        or not gpu.processes_listed
        or len(held) < len(gpu.processes)
    ):
        return None
    return max(0, gpu.memory_used_mib - sum(held))
