"""All that is known of one process."""

import math
import time

from textual.app import ComposeResult

from gputop.analysis.choice import room_mib
from gputop.analysis.jobs import Job, Placement, job_key, job_with_key
from gputop.errors import GputopError
from gputop.formatting.jobs import describe_job
from gputop.formatting.text import count, number_ranges
from gputop.formatting.units import UNKNOWN, format_pid, format_reading, format_recent_moment, format_time
from gputop.model import Process, Snapshot
from gputop.output import process_text as words
from gputop.sources import ProcessDetails
from gputop.ui import keys, theme
from gputop.ui.lines import Line, entry
from gputop.ui.process_list import entries_of, fitted_name, is_same, name_of, place_of
from gputop.ui.screens.host_page import HostPage
from gputop.ui.screens.page import Scroller
from gputop.ui.shown_host import ShownHost
from gputop.ui.widgets.line_charts import odd_inside, time_chart
from gputop.ui.widgets.panel import Panel, TextPanel

_LOOK_EVERY_S = 2
_CHART_SPANS_S = (60, 120, 300, 600, 1800, 3600, 7200, 6 * 3600, 12 * 3600, 24 * 3600, 7 * 86400, 365 * 86400)
_PERIODS = ((60, "a minute"), (3600, "an hour"), (86400, "a day"))
_FOREIGN = "This PID may belong to another PID namespace, so nothing is looked up under it."


class ProcessChart(Panel):
    """A plotext chart of a process's memory over its life."""

    DEFAULT_CSS = "ProcessChart { height: 1fr; min-height: 10; max-height: 26; border: round $pen-frame; }"

    def __init__(self, host: ShownHost, chosen: Placement) -> None:
        super().__init__()
        self._host, self._entry = host, chosen
        self._changes: list[tuple[float, float]] = []

    def follow(self, found: Placement) -> None:
        """Once the process has gone this is no longer called, and its last chart stays."""
        self._entry, self._changes = found, self._host.node.history.process_memory(*found)

    def draw(self, width: int, height: int) -> list[Line]:
        changes, title = self._changes, (f"Memory, GPU {place_of(self._entry)}", f"bold {theme.MEMORY}")
        if not changes:
            self.set_titles([title])
            return [[(" not reported", theme.FAINT)]]
        oldest_s, _ = changes[0]
        span = next((span for span in _CHART_SPANS_S if span >= oldest_s), oldest_s)
        step = span / width  # ages are rounded to a column, so a chart that has not moved is not drawn again
        peak = max(mib for _, mib in changes)
        unit, scale = ("GiB", 1024) if peak >= 4096 else ("MiB", 1)
        self.set_titles([title], note=[(unit, theme.FAINT)])
        points = []
        for (age, mib), (until, _) in zip(changes, [*changes[1:], (0, 0)], strict=True):
            points += [(age // step * step, mib / scale), (until // step * step, mib / scale)]
        top = max(peak, min(1.25 * peak, self._entry.gpu.memory_total_mib or math.inf)) / scale or 1
        return time_chart(tuple(points), span, top, theme.MEMORY, width - 1, odd_inside(height))


class ProcessPage(HostPage):
    """The page of one process. Once the process has gone, its last figures stay."""

    BINDINGS = keys.bindings(keys.SIGNAL, keys.WHY, keys.BACK, keys.closing(keys.DETAILS))

    def __init__(self, host: ShownHost, chosen: Placement) -> None:
        super().__init__(host)
        self._entry, self._everywhere = chosen, [chosen]
        self._listed = True
        self._job: Job | None = None
        self._details = ProcessDetails()
        self._problem: str | None = _FOREIGN if chosen.process.foreign else None
        self._next_look = 0.0
        self._summary = TextPanel(self._memory_lines, "Process", classes="padded")
        self._chart = ProcessChart(host, chosen)

    def body(self) -> ComposeResult:
        yield Scroller(self._summary, self._chart, TextPanel(self._fact_lines, "About", classes="padded"))

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action not in ("signal", "show_why") or self._listed

    def action_show_why(self) -> None:
        from gputop.ui.screens.why import WhyPage

        if self._job:
            self.app.push_screen(WhyPage(self.host, self._job))

    def action_signal(self) -> None:
        self.ask_to_signal([self._entry.process])

    def redraw(self) -> None:
        everywhere = [found for found in entries_of(self.host.snapshot.gpus) if self._is_about(found.process)]
        if self._listed != bool(everywhere):
            self._listed = bool(everywhere)
            self.refresh_bindings()
        self._everywhere = everywhere or [self._entry]
        self._entry = next((one for one in everywhere if is_same(one, self._entry)), self._everywhere[0])
        if self._listed:
            self._job = job_with_key(job_key(self._entry.process), self.host.snapshot.gpus)
            self._look()
            self._chart.follow(self._entry)
        process = self._entry.process
        ended = [] if self._listed else [("  no longer listed: its last figures", theme.WARNING)]
        name = fitted_name(name_of(process), 20 if ended else 48)
        self._summary.set_titles([(f"Process {format_pid(process.pid)}  {name}", theme.ACCENT), *ended])
        super().redraw()

    def _memory_lines(self, width: int) -> list[Line]:
        return [line for found in self._everywhere for line in self._memory(found, self.host.snapshot, width)]

    def _fact_lines(self, width: int) -> list[Line]:
        return [line for label, text in self._facts() for line in entry(label, text or UNKNOWN, width)]

    def _is_about(self, process: Process) -> bool:
        """Once the start time is known, a process that lacks it may be a newcomer with the same PID."""
        ours = self._entry.process
        return process.pid == ours.pid and ours.start_time in (None, process.start_time)

    def _memory(self, found: Placement, host: Snapshot, width: int) -> list[Line]:
        process = found.process
        held, peak = format_reading(process.memory_mib, "MiB"), format_reading(process.memory_peak_mib, "MiB")
        text = f"{held}, peak {peak}, SM {format_reading(process.sm_percent, '%')}"
        if idle := words.idle_time([process], host.time):
            text += f", idle {idle}"
        if (job := self._job) and (stray := words.strays(job).get((found.gpu.index, process.pid))):
            text += f", {stray}"
        lines = entry(f"GPU {place_of(found)}", text, width, theme.STRONG)
        if self._listed and (rate := process.memory_growth_mib_s):
            lines += entry("", _growth(found, host, rate), width, theme.WARNING)
        return lines

    def _facts(self) -> list[tuple[str, str | None]]:
        process, details = self._entry.process, self._details
        about_job = (describe_job(process), process.container, *_in_its_job(process, self._job))
        job = ", ".join(filter(None, about_job))
        usage = _usage(process.cpu_percent, process.ram_mib)
        facts = [
            ("Command", details.command or process.command),
            ("User", process.user),
            *([("Job", job)] if job else []),
            ("Started", _started(process, self.host.node.snapshot)),
            ("CPU and RAM", ", ".join(filter(None, (usage, words.halted(process))))),
        ]
        if self._problem:
            facts.append(("Note", self._problem))
        if self.host.source is None or (self._problem and details == ProcessDetails()):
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
        source, process = self.host.source, self._entry.process
        if source and not process.foreign and time.monotonic() >= self._next_look:
            self._next_look = float("inf")
            self.app.in_background(lambda: source.details(process), self._looked, self._looked)

    def _looked(self, result: ProcessDetails | GputopError) -> None:
        self._next_look = time.monotonic() + _LOOK_EVERY_S
        if isinstance(result, GputopError):
            self._problem = str(result)
        else:
            self._details, self._problem = result, None


def _in_its_job(process: Process, job: Job | None) -> list[str | None]:
    mates = None
    if job and len(job.members) > 1:
        mates = f"one of {len(job.members)} processes on GPU {number_ranges(job.gpu_indices)}"
    namespace = process.namespace and f"namespace {process.namespace}"
    return [
        namespace,
        None if process.rank is None else f"rank {process.rank}",
        mates,
        words.loaders(process),
    ]


def _started(process: Process, host: Snapshot) -> str | None:
    if process.start_time is None:
        return None
    at = process.start_time + host.clock_jump_s
    return f"{format_recent_moment(at)}, {format_time(host.time - at)} ago"


def _usage(cpu_percent: float | None, ram_mib: float | None) -> str:
    cpu = UNKNOWN if cpu_percent is None else f"{format_reading(cpu_percent, '%')} of a core"
    return f"{cpu}, {format_reading(ram_mib, 'MiB')}"


def _growth(found: Placement, host: Snapshot, mib_s: float) -> str:
    gpu, process = found
    seconds, period = next((period for period in _PERIODS if mib_s * period[0] >= 10), _PERIODS[-1])
    text = f"↗ growing by {mib_s * seconds:,.0f} MiB {period}"
    home, room = "the host's memory" if gpu.memory_shared else "the GPU", room_mib(gpu, host)
    if instance := next((part for part in gpu.mig if part.uuid == process.mig_uuid), None):
        used, total = instance.memory_used_mib, instance.memory_total_mib
        home, room = "its MIG instance", None if used is None or total is None else total - used
    return text if room is None else f"{text}; at this rate {home} is full in {format_time(room / mib_s)}"
