"""All that is known of one process."""

import math
import time
from typing import TYPE_CHECKING

from gputop.analysis.choice import room_mib
from gputop.errors import GputopError
from gputop.formatting.text import count
from gputop.formatting.units import UNKNOWN, format_pid, format_reading, format_time
from gputop.model import Process, Snapshot
from gputop.sources import ProcessDetails
from gputop.ui import keys, theme
from gputop.ui.lines import Line
from gputop.ui.process_list import Entry, entries_of
from gputop.ui.screens.gpu_details import chart_height
from gputop.ui.screens.host_page import HostPage
from gputop.ui.screens.page import entry
from gputop.ui.widgets.line_charts import time_chart
from gputop.ui.widgets.process_table import fitted_name, name_of, place_of

if TYPE_CHECKING:
    from gputop.ui.screens.dashboard import Dashboard

_LOOK_EVERY_S = 2
_CHART_SPANS_S = (60, 120, 300, 600, 1800, 3600, 7200, 6 * 3600, 12 * 3600, 24 * 3600, 7 * 86400, 365 * 86400)
_PERIODS = ((60, "a minute"), (3600, "an hour"), (86400, "a day"))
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
        ended = [] if self._listed else [("  no longer listed: its last figures", theme.WARNING)]
        return [
            (
                f"Process {format_pid(process.pid)}  {fitted_name(name_of(process), 20 if ended else 48)}",
                theme.STRONG,
            ),
            *ended,
        ]

    def body(self, width: int, rows: int) -> list[Line]:
        host = self.dashboard.node.snapshot
        everywhere = [found for found in entries_of(host.gpus) if self._is_about(found.process)]
        self._listed = bool(everywhere)
        everywhere = everywhere or [self._entry]
        self._entry = next(filter(self._entry.is_same, everywhere), everywhere[0])
        memory = [line for found in everywhere for line in self._memory(found, host, width)]
        facts = [line for label, text in self._facts() for line in entry(label, text or UNKNOWN, width)]
        if self._listed:
            self._look()
            self._chart = self._memory_chart(width - 1, min(rows - len(memory) - len(facts) - 3, 24))
        return [*memory, [], *self._chart, *facts]

    def _is_about(self, process: Process) -> bool:
        """Once the start time is known, a process that lacks it may be a newcomer with the same PID."""
        ours = self._entry.process
        return process.pid == ours.pid and ours.start_time in (None, process.start_time)

    def _memory(self, found: Entry, host: Snapshot, width: int) -> list[Line]:
        process = found.process
        held, peak = format_reading(process.memory_mib, "MiB"), format_reading(process.memory_peak_mib, "MiB")
        text = f"{held}, peak {peak}, SM {format_reading(process.sm_percent, '%')}"
        lines = entry(f"GPU {place_of(found)}", text, width, theme.STRONG)
        if self._listed and (rate := process.memory_growth_mib_s):
            lines += entry("", _growth(found, host, rate), width, theme.WARNING)
        return lines

    def _facts(self) -> list[tuple[str, str | None]]:
        process, details = self._entry.process, self._details
        facts = [
            ("Command", details.command or process.command),
            ("User", process.user),
            *[("Job", ", ".join(filter(None, (process.job, process.container))))] * bool(process.job),
            ("Started", _started(process, self.dashboard.node.snapshot)),
            ("CPU and RAM", _usage(process.cpu_percent, process.ram_mib)),
        ]
        if self._problem:
            facts.append(("Note", self._problem))
        if self.dashboard.source is None or (self._problem and details == ProcessDetails()):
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

    def _memory_chart(self, width: int, room: int) -> list[Line]:
        changes = self.dashboard.node.history.process_memory(*self._entry)
        if not changes or width < 20:
            return []
        span = next((span for span in _CHART_SPANS_S if span >= changes[0][0]), changes[0][0])
        step = span / width  # ages are rounded to a column, so a chart that has not moved is not drawn again
        peak = max(mib for _, mib in changes)
        unit, scale = ("GiB", 1024) if peak >= 4096 else ("MiB", 1)
        points = []
        for (age, mib), (until, _) in zip(changes, [*changes[1:], (0, 0)], strict=True):
            points += [(age // step * step, mib / scale), (until // step * step, mib / scale)]
        top = max(peak, min(1.25 * peak, self._entry.gpu.memory_total_mib or math.inf)) / scale or 1
        chart = time_chart(tuple(points), span, top, theme.MEMORY, width, chart_height(room))
        return [[(f"      GPU {place_of(self._entry)} memory, {unit}", theme.MEMORY)], *chart, []]


def _started(process: Process, host: Snapshot) -> str | None:
    if process.start_time is None:
        return None
    at = process.start_time + host.clock_jump_s
    return f"{time.strftime('%b %d %H:%M:%S', time.localtime(at))}, {format_time(host.time - at)} ago"


def _usage(cpu_percent: float | None, ram_mib: float | None) -> str:
    cpu = UNKNOWN if cpu_percent is None else f"{format_reading(cpu_percent, '%')} of a core"
    return f"{cpu}, {format_reading(ram_mib, 'MiB')}"


def _growth(found: Entry, host: Snapshot, mib_s: float) -> str:
    gpu, process = found
    seconds, period = next((period for period in _PERIODS if mib_s * period[0] >= 10), _PERIODS[-1])
    text = f"↗ growing by {mib_s * seconds:,.0f} MiB {period}"
    home, room = "the host's memory" if gpu.memory_shared else "the GPU", room_mib(gpu, host)
    if instance := next((part for part in gpu.mig if part.uuid == process.mig_uuid), None):
        used, total = instance.memory_used_mib, instance.memory_total_mib
        home, room = "its MIG instance", None if used is None or total is None else total - used
    return text if room is None else f"{text}; at this rate {home} is full in {format_time(room / mib_s)}"
