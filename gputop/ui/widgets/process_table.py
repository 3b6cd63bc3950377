"""The rows of the process list that are on screen. No others are ever formatted."""

import functools
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from gputop.analysis.users import totals_by_user
from gputop.formatting.text import count, short_command
from gputop.formatting.units import format_pid, format_time
from gputop.model import GROUP, Gpu, Process, Snapshot
from gputop.ui import theme
from gputop.ui.lines import Line, Run, cut, line_width, rule, squeeze, text_width
from gputop.ui.process_list import ORDERS, Entry, ProcessList
from gputop.ui.view import scrolled
from gputop.ui.widgets.columns import MISSING, Column, figure, fit, headings, highlighted, row_line

_OPTIONAL = {"JOB": "job", "CPU": "cpu_percent", "RAM MiB": "ram_mib", "SM": "sm_percent", "TYPE": "kind"}
_KINDS = {"compute": "C", "graphics": "G", "compute+graphics": "C+G", "mps": "MPS"}
_SCROLL_STEP = 16
_SCRIPT = re.compile(r"[ /]([^ /=]+\.(?:py|sh|jl))(?: |$)")


class ProcessRow(NamedTuple):
    place: str
    process: Process
    age: str | None
    tagged: bool
    shift: int  # how far the command is scrolled


def place_of(entry: Entry) -> str:
    """`3`, or `3:1` on a MIG instance."""
    gpu, process = entry
    return str(gpu.index) + "".join(f":{part.index}" for part in gpu.mig if part.uuid == process.mig_uuid)


def name_of(process: Process) -> str:
    if process.command:
        return short_command(process.command)
    if process.kind == GROUP:
        return f"(all of {process.job or 'this user'})"
    return "(other PID namespace?)" if process.foreign else "(command unknown)"


@functools.lru_cache(maxsize=256)
def fitted_name(name: str, width: int) -> str:
    """Loses what comes before the script, and then its middle, so the script and its last flags show."""
    script = _SCRIPT.search(name)
    if script is None or text_width(name) <= width:
        return squeeze(name, width)
    rest = name[script.start(1) :]
    with_program = f"{name.partition(' ')[0]} …{rest}"
    return with_program if text_width(with_program) <= width else squeeze(rest, width)


def _command(row: ProcessRow, width: int) -> Run:
    name = name_of(row.process)
    text = cut(name, row.shift, row.shift + width) if row.shift else fitted_name(name, width)
    return text, theme.PLAIN if row.process.command else theme.FAINT


def _text(value: str | None) -> Run:
    return (value, theme.PLAIN) if value else MISSING


def _place(row: ProcessRow, width: int) -> Run:
    return (f"●{row.place:>{width - 1}}", theme.WARNING) if row.tagged else (row.place, theme.PLAIN)


def _growth(row: ProcessRow, _: int) -> Run:
    return "↗" if row.process.memory_growth_mib_s else "", theme.WARNING


COLUMNS: list[Column[ProcessRow]] = [
    Column("GPU", 4, 3, _place, "Its GPU, or GPU:instance under MIG. ● is a tag", gap=0),
    Column("PID", 7, 2, lambda row, _: (format_pid(row.process.pid), theme.PLAIN)),
    Column("USER", 8, 4, lambda row, _: _text(row.process.user), left=True, gap=2, most=12),
    Column(
        "JOB", 13, 9, lambda row, _: _text(row.process.job), "Its Slurm job, container or pod", True, most=20
    ),
    Column(
        "TYPE", 4, 12, lambda row, _: _text(_KINDS.get(row.process.kind or "")), "Compute, graphics or MPS"
    ),
    Column(
        "MiB", 6, 1, lambda row, _: figure(row.process.memory_mib, pen=theme.STRONG), "GPU memory it holds"
    ),
    Column("", 1, 5, _growth, "↗: its memory grows steadily. Enter shows when the GPU will be full"),
    Column(
        "PEAK", 6, 8, lambda row, _: figure(row.process.memory_peak_mib), "Its most, since gputop started"
    ),
    Column("SM", 4, 6, lambda row, _: figure(row.process.sm_percent, "%"), "Share of time its kernels ran"),
    Column("CPU", 5, 10, lambda row, _: figure(row.process.cpu_percent, "%"), "100% is one core"),
    Column("RAM MiB", 8, 11, lambda row, _: figure(row.process.ram_mib), "Resident host memory"),
    Column("TIME", 6, 7, lambda row, _: _text(row.age), "Its age"),
    Column("COMMAND", 27, 0, _command, "< and > scroll it; Enter shows all of it", True, 2, 4096),
]


@functools.lru_cache(maxsize=4)
def _layout(
    reported: frozenset[str], sorted_by: str, descending: bool, width: int
) -> list[Column[ProcessRow]]:
    columns = []
    for column in COLUMNS:
        if column.heading == sorted_by:
            columns.append(replace(column, heading=sorted_by + ("▾" if descending else "▴"), rank=1))
        elif column.heading in reported or column.heading not in _OPTIONAL:
            columns.append(column)
    return fit(columns, width)


class ProcessTable:
    def __init__(self, processes: ProcessList) -> None:
        self.processes = processes
        self.top = 0
        self.rows = 0
        self._shift = 0
        self._reported: set[str] = set()
        self._totals_for: tuple[Sequence[Gpu], list[Line]] = ((), [])

    def visible(self) -> list[Entry]:
        return self.processes.entries[self.top : self.top + self.rows]

    def scroll_commands(self, direction: int) -> None:
        longest = max((len(name_of(process)) for _, process in self.visible()), default=0)
        self._shift = max(0, min(self._shift + direction * _SCROLL_STEP, longest - _SCROLL_STEP))

    def next_order(self) -> None:
        """Skips columns that nothing fills."""
        usable = [
            order for order in ORDERS if order.heading in self._reported or order.heading not in _OPTIONAL
        ]
        self.processes.order = usable[(usable.index(self.processes.order) + 1) % len(usable)]
        self.processes.reversed = False

    def lines(self, snapshot: Snapshot, width: int, rows: int) -> list[Line]:
        """A title, the headings, and `rows` more."""
        processes = self.processes
        self.rows = rows
        self.top = scrolled(self.top, processes.cursor, rows, len(processes.entries))
        visible = self.visible()
        for heading in _OPTIONAL.keys() - self._reported:
            if any(getattr(process, _OPTIONAL[heading]) not in (None, "compute") for _, process in visible):
                self._reported.add(heading)
        columns = _layout(frozenset(self._reported), processes.order.heading, processes.descending, width)
        lines = [self._title(snapshot, width), headings(columns)]
        now = snapshot.time - snapshot.clock_jump_s
        for number, entry in enumerate(visible, self.top):
            process = entry.process
            age = None if process.start_time is None else format_time(now - process.start_time)
            row = ProcessRow(place_of(entry), process, age, process.pid in processes.tagged, self._shift)
            line = row_line(columns, row)
            lines.append(highlighted(line, width) if number == processes.cursor else line)
        if not visible and rows:
            lines.append([(f"  {self._why_empty(snapshot)}", theme.FAINT)])
        return lines + [[]] * (rows + 2 - len(lines))

    def _title(self, snapshot: Snapshot, width: int) -> Line:
        processes, shown = self.processes, len(self.processes.entries)
        counted = f"{shown:,} of " * (shown != processes.total) + count(processes.total, "process")
        known = processes.total or all(gpu.processes_listed for gpu in snapshot.gpus)
        title = [(counted if known else "Processes", theme.STRONG)]
        notes = [
            f"user {processes.only_user}" if processes.only_user is not None else "",
            f"/{processes.search.query}" if processes.search.query else "",
            f"{len(processes.tagged)} tagged" if processes.tagged else "",
        ]
        title += [(f"  {note}", theme.WARNING) for note in notes if note]
        if shown > self.rows > 0:
            title.append((f"  {self.top + 1}-{self.top + self.rows}", theme.FAINT))
        totals: Line = []
        room = width - line_width(title) - 9
        for total in self._totals(snapshot):
            if line_width(totals + total) > room:
                break
            totals += total
        return rule(title, width, totals[1:])

    def _totals(self, snapshot: Snapshot) -> list[Line]:
        if self._totals_for[0] is not snapshot.gpus:
            totals = [
                [
                    ("  ", theme.PLAIN),
                    (f"{total.user} ", theme.FAINT),
                    (f"{total.memory_mib / 1024:.1f} GiB", theme.PLAIN),
                ]
                for total in totals_by_user(snapshot.gpus)
                if total.user and total.memory_mib is not None
            ]
            self._totals_for = (snapshot.gpus, totals)
        return self._totals_for[1]

    def _why_empty(self, snapshot: Snapshot) -> str:
        if self.processes.total:
            return "None match. Esc clears the search, and u shows every user."
        if not snapshot.gpus or not all(gpu.processes_listed for gpu in snapshot.gpus):
            return "The list of processes is unknown, so there may be some."
        if any(gpu.state not in ("free", "unknown") for gpu in snapshot.gpus):
            return "The driver lists none. In a container, other people's processes are hidden."
        return "Nothing is using a GPU."
