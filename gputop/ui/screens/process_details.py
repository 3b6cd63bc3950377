"""All that is known of one process."""

import time
from typing import TYPE_CHECKING

from gputop.analysis.history import same_process
from gputop.errors import GputopError
from gputop.sources import ProcessDetails
from gputop.text import count
from gputop.ui import keys, theme
from gputop.ui.lines import Line
from gputop.ui.process_list import Entry, entries_of
from gputop.ui.screens.host_page import HostPage
from gputop.ui.screens.page import entry
from gputop.ui.widgets.line_charts import time_chart
from gputop.ui.widgets.process_table import fitted_name, name_of, place_of
from gputop.units import UNKNOWN, format_pid, format_reading, format_time

if TYPE_CHECKING:
    from gputop.ui.screens.dashboard import Dashboard

_LOOK_EVERY_S = 2
_CHART_SPANS_S = (60, 120, 300, 600, 1800, 3600, 7200, 6 * 3600, 12 * 3600, 24 * 3600, 7 * 86400, 365 * 86400)
_FOREIGN = "This PID may belong to another PID namespace, so nothing is looked up under it."


class ProcessPage(HostPage):
    bindings = keys.PROCESS_DETAILS

    def __init__(self, dashboard: "Dashboard", chosen: Entry) -> None:
        super().__init__(dashboard)
        self._entry = chosen
        self._listed = True
        self._details = ProcessDetails()
        self._problem: str | None = _FOREIGN if chosen.process.foreign else None
        self._next_look = 0.0
        self._chart: list[Line] = []

    def allows(self, key: keys.Key) -> bool:
        return key is not keys.SIGNAL or (self._listed and self.dashboard.allows(key))

    def signal(self) -> None:
        self.dashboard.signal(self._entry.process)

    def title(self) -> Line:
        process = self._entry.process
        ended = [] if self._listed else [("  no longer listed: these are its last figures", theme.WARNING)]
        return [
            (
                f"Process {format_pid(process.pid)}  {fitted_name(name_of(process), 20 if ended else 48)}",
                theme.STRONG,
            ),
            *ended,
        ]

    def body(self, width: int, rows: int) -> list[Line]:
        everywhere = [
            found
            for found in entries_of(self.dashboard.node.snapshot.gpus)
            if same_process(found.process, self._entry.process)
        ]
        current = next((found for found in everywhere if found.is_same(self._entry)), None)
        self._listed, self._entry = current is not None, current or self._entry
        memory = [line for found in everywhere or [self._entry] for line in _memory(found, width)]
        facts = [line for label, text in self._facts() for line in entry(label, text or UNKNOWN, width)]
        if self._listed:
            self._look()
            self._chart = self._memory_chart(width - 1, min(max(rows - len(memory) - len(facts) - 2, 8), 24))
        return [*memory, [], *self._chart, *facts]

    def _facts(self) -> list[tuple[str, str | None]]:
        process, details = self._entry.process, self._details
        started = None
        if process.start_time is not None:
            age = format_time(self.dashboard.node.snapshot.time - process.start_time)
            started = f"{time.strftime('%b %d %H:%M:%S', time.localtime(process.start_time))}, {age} ago"
        facts = [
            ("Command", details.command or process.command),
            ("User", process.user),
            *[("Job", ", ".join(filter(None, (process.job, process.container))))] * bool(process.job),
            ("Started", started),
            ("CPU and RAM", _usage(process.cpu_percent, process.ram_mib)),
        ]
        if self._problem:
            return [*facts, ("Note", self._problem)]
        if self.dashboard.source is None:
            return facts
        if details.children:
            usage = _usage(details.tree_cpu_percent, details.tree_ram_mib)
            facts.append(("With children", f"{usage}, over {count(details.children + 1, 'process')}"))
        variables = details.variables and "\n".join(f"{name}={value}" for name, value in details.variables)
        return [
            *facts,
            ("Directory", details.directory),
            ("Parents", " ← ".join(f"{name} ({pid})" for pid, name in details.parents)),
            ("CUDA and rank", None if variables is None else variables or "no such variables are set"),
        ]

    def _look(self) -> None:
        """One look at a time, since reading /proc can block."""
        source, process = self.dashboard.source, self._entry.process
        if source and not process.foreign and time.monotonic() >= self._next_look:
            self._next_look = float("inf")
            self.app.in_background(lambda: source.details(process), self._looked, self._looked)

    def _looked(self, result: ProcessDetails | GputopError) -> None:
        self._next_look = time.monotonic() + _LOOK_EVERY_S
        if isinstance(result, GputopError):
            self._problem = str(result)
        else:
            self._details, self._problem = result, None

    def _memory_chart(self, width: int, height: int) -> list[Line]:
        changes = self.dashboard.node.history.process_memory(*self._entry)
        if not changes or width < 20:
            return []
        span = next((span for span in _CHART_SPANS_S if span >= changes[0][0]), changes[0][0])
        step = span / width  # ages are rounded to a column, so a chart that has not moved is not drawn again
        points = []
        for (age, mib), (until, _) in zip(changes, [*changes[1:], (0, 0)], strict=True):
            points += [(age // step * step, mib / 1024), (until // step * step, mib / 1024)]
        top = 1.25 * max(mib for _, mib in changes) / 1024 or 1
        chart = time_chart(tuple(points), span, top, theme.MEMORY, width, height - 1)
        return [[(f"      GPU {place_of(self._entry)} memory, GiB", theme.MEMORY)], *chart, []]


def _usage(cpu_percent: float | None, ram_mib: float | None) -> str:
    return f"{format_reading(cpu_percent, '%')} of a core, {format_reading(ram_mib, 'MiB')}"


def _memory(found: Entry, width: int) -> list[Line]:
    gpu, process = found
    held, peak = format_reading(process.memory_mib, "MiB"), format_reading(process.memory_peak_mib, "MiB")
    text = f"{held}, peak {peak}, SM {format_reading(process.sm_percent, '%')}"
    lines = entry(f"GPU {place_of(found)}", text, width, theme.STRONG)
    if rate := process.memory_growth_mib_s:
        home = next((part for part in gpu.mig if part.uuid == process.mig_uuid), gpu)
        text = f"↗ growing by {rate * 60:,.0f} MiB a minute"
        if home.memory_total_mib and home.memory_used_mib is not None and not gpu.memory_shared:
            reserved = gpu.memory_reserved_mib or 0 if home is gpu else 0
            free = home.memory_total_mib - reserved - home.memory_used_mib
            text += f"; at this rate the GPU is full in {format_time(free / rate)}"
        lines += entry("", text, width, theme.WARNING)
    return lines
