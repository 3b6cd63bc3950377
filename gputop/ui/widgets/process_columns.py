"""The columns of the process table."""

import operator
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from gputop import states
from gputop.analysis.jobs import Placement, idle_s, process_name
from gputop.formatting.jobs import job_text
from gputop.formatting.text import short_command
from gputop.formatting.units import format_pid, format_time
from gputop.model import Gpu, Process, Snapshot
from gputop.output import process_text as words
from gputop.output.status import state_age
from gputop.ui import theme
from gputop.ui.job_tree import TreeRow
from gputop.ui.lines import Line, Run, clip, clip_words, cut, line_width, text_width
from gputop.ui.process_list import fitted_name, is_job, name_of, placements_of
from gputop.ui.widgets.columns import BLANK, MISSING, Column, figure

_KINDS = {"compute": "C", "graphics": "G", "compute+graphics": "C+G", "mps": "MPS"}
PLACE_MARKS = 2  # cells before a row's GPU
_AGE_AT_END = re.compile(r" ≥?\d\w*[smhd]$")
_LEAST_NAME = 20  # cells that a name keeps, however much there is to remark on
_WAITED_FOR = "idle; others wait"


class ProcessRow(NamedTuple):
    """What a row's cells are drawn from."""

    entry: Placement
    host: Snapshot
    place: str  # its GPUs
    idle: str | None  # from `idle_for`
    mine: bool
    on_selected_gpu: bool
    tagged: bool
    shift: int  # how far the command is scrolled
    mark: Run  # of its band of memory
    stray: str | None
    has_idle_column: bool

    @property
    def gpu(self) -> Gpu:
        return self.entry.gpu

    @property
    def process(self) -> Process:
        return self.entry.process


def idle_for(entry: Placement, host: Snapshot, stray: str | None) -> str | None:
    """For how long, or "" if that is unknown. None unless it is idle. A desktop at rest is no news."""
    gpu, process = entry
    if process.kind == "graphics" or (stray and not isinstance(entry, TreeRow)):
        return None
    if process.idle_since is not None:
        idle = words.idle_time([process], host.time)
    elif all(one.gpu.state == states.PARKED for one in placements_of(entry)):
        return state_age(gpu, host.time)  # a source that knows nothing of each process's work
    else:
        idle = None
    return "" if idle is None and gpu.state == states.PARKED and not is_job(entry) else idle


def _text(value: str | None, pen: str = theme.PLAIN) -> Run:
    return (value, pen) if value else MISSING


def _place(row: ProcessRow, width: int) -> Line:
    return [
        ("▌" if row.on_selected_gpu else " ", theme.ACCENT),
        ("●" if row.tagged else " ", theme.WARNING),
        (clip(row.place, width - PLACE_MARKS).rjust(width - PLACE_MARKS), theme.PLAIN),
    ]


def _pid(row: ProcessRow, _: int) -> Run:
    return BLANK if is_job(row.entry) else _text(format_pid(row.process.pid))


def _user(row: ProcessRow, _: int) -> Run:
    return _text(row.process.user, theme.MINE if row.mine else theme.PLAIN)


def _rank(row: ProcessRow, _: int) -> Run:
    return BLANK if row.process.rank is None else figure(row.process.rank)


def _memory(row: ProcessRow, _: int) -> Line:
    growth = "↗" if row.process.memory_growth_mib_s else " "
    return [figure(row.process.memory_mib, pen=theme.STRONG), (growth, theme.WARNING)]


def _age(row: ProcessRow, _: int) -> Run:
    age_s = words.age_s(row.process, row.host)
    return _text(None if age_s is None else format_time(age_s))


def _idle(row: ProcessRow, _: int) -> Run:
    return row.idle or "", theme.state_pen(states.PARKED)


def _remarks(row: ProcessRow, room: int) -> list[Run]:
    """The most pressing first. `room` is what the first can have."""
    entry, process, stalled = row.entry, row.process, theme.state_pen(states.STALLED)
    idle = None if row.idle is None or (row.idle and row.has_idle_column) else f"idle {row.idle}".rstrip()
    remarks: list[tuple[str | None, str]]
    if isinstance(entry, TreeRow) and entry.is_job:
        remarks = [(words.job_trouble(entry.job, row.host, room), stalled)]
    elif halted := words.halted(process):
        remarks, idle = [(halted, theme.WARNING)], None
    elif row.gpu.state == states.STALLED and process.kind != "graphics" and not process.idle_since:
        remarks = [(f"stalled {state_age(row.gpu, row.host.time)}".rstrip(), stalled)]
    elif isinstance(entry, TreeRow) and not entry.prefix:
        remarks = [(words.job_trouble(entry.job, row.host, room), "yellow")]
    elif row.idle is not None and words.others_wait(process, row.host):
        remarks, idle = [(_WAITED_FOR if len(_WAITED_FOR) <= room else "others wait", stalled)], None
    else:
        remarks = []
    remarks += [(row.stray, "yellow"), (idle, theme.state_pen(states.PARKED))]
    if isinstance(entry, TreeRow) and not entry.is_job:
        remarks.append((words.loaders(process), theme.FAINT))
    return [(f"  {text}", pen) for text, pen in remarks if text]


def _name(row: ProcessRow) -> str:
    entry, process = row.entry, row.process
    if row.shift:
        return short_command(process.command) if process.command else name_of(process)
    if isinstance(entry, TreeRow) and entry.prefix:
        return (entry.job.name or name_of(process)) if entry.is_job else words.member_name(process, entry.job)
    return name_of(process)


def _command(row: ProcessRow, width: int) -> Line:
    prefix = row.entry.prefix if isinstance(row.entry, TreeRow) else ""
    start = [row.mark, (" ", theme.PLAIN)] if is_job(row.entry) or not prefix else [("  ", theme.PLAIN)]
    start.append((prefix, theme.ACCENT if is_job(row.entry) else theme.FRAME))
    name, width = _name(row), width - line_width(start)
    is_top_row = isinstance(row.entry, TreeRow) and (row.entry.is_job or not prefix)
    has_verdict = is_top_row or words.others_wait(row.process, row.host)
    least = min(text_width(name), _LEAST_NAME, width // (3 if has_verdict else 2))
    spare = max(width - least, 0)
    remarks = _remarks(row, spare - 2)
    while len(remarks) > 1 and line_width(remarks) > spare:
        remarks.pop()
    if line_width(remarks) > spare:
        remark, remark_pen = remarks[0]
        remark = _AGE_AT_END.sub("", remark)  # cut short, 48s would read as 4
        remarks = [(clip_words(remark, spare), remark_pen)]
    room = max(width - line_width(remarks), 0)
    if row.shift:
        text = cut(name, row.shift, row.shift + room)
    else:  # a label says the most important thing first
        text = clip(name, room) if name == row.process.label else fitted_name(name, room)
    pen = theme.FAINT if not row.process.command else theme.STRONG if row.mine else theme.PLAIN
    return [*start, (text + " " * (room - text_width(text)), pen), *remarks]


def _by(field: str) -> Callable[[Placement], Any]:
    return operator.attrgetter(f"process.{field}")


def _has(field: str) -> Callable[[Placement], bool]:
    return lambda entry: getattr(entry.process, field) is not None


def _reading(
    name: str, heading: str, field: str, width: int, rank: int, help: str, unit: str = ""
) -> Column[ProcessRow]:
    def cell(row: ProcessRow, _: int) -> Run:
        return figure(getattr(row.process, field), unit)

    needs = None if name == "peak" else _has(field)
    return Column(name, heading, width, rank, cell, help, needs=needs, sort_key=_by(field))


# `needs` and `sort_key` are given a Placement.
# fmt: off
PROCESS_COLUMNS: list[Column[ProcessRow]] = [
    Column("gpu", "GPU", 5, 3, _place, "Its GPU, or GPU:instance. ▌ marks the selected GPU's, and ● is a tag",
           gap=0, sort_key=operator.attrgetter("gpu.index"), largest_first=False),
    Column("pid", "PID", 7, 2, _pid, "Its process ID",
           sort_key=_by("pid"), largest_first=False),
    Column("user", "USER", 8, 4, _user, "Its owner. Your own rows are bright, and idle ones dim",
           left=True, gap=2, most=12, sort_key=_by("user"), largest_first=False),
    Column("job", "JOB", 13, 9, lambda row, _: _text(job_text(row.process)),
           "Its Slurm job, as scancel takes it, or its container or pod", left=True, most=20,
           needs=_has("job"), sort_key=lambda entry: job_text(entry.process), largest_first=False),
    Column("rank", "RANK", 4, 5, _rank, "Its rank in a distributed job",
           needs=_has("rank"), sort_key=_by("rank"), largest_first=False),
    Column("type", "TYPE", 4, 13, lambda row, _: _text(_KINDS.get(row.process.kind or "")),
           "Compute, graphics or MPS", needs=lambda entry: entry.process.kind not in (None, "compute")),
    Column("memory", "MiB ", 7, 1, _memory,
           "GPU memory that it holds. ↗: it grows steadily, and Enter shows when the GPU will be full",
           sort_key=_by("memory_mib")),
    _reading("peak", "PEAK", "memory_peak_mib", 6, 8, "Its most GPU memory, since gputop started"),
    _reading("sm", "SM", "sm_percent", 4, 6, "Share of time in which its kernels ran", "%"),
    _reading("cpu", "CPU", "cpu_percent", 5, 10, "CPU use; 100% is one core", "%"),
    Column("tree_cpu", "CPU+", 5, 11, lambda row, _: figure(row.process.tree_cpu_percent, "%"),
           "CPU use with its children, such as data loaders",
           needs=lambda entry: (entry.process.tree_cpu_percent or 0) > (entry.process.cpu_percent or 0),
           sort_key=_by("tree_cpu_percent")),
    _reading("ram", "RAM MiB", "ram_mib", 8, 12, "Resident host memory"),
    Column("time", "TIME", 6, 7, _age, "Its age",
           sort_key=lambda entry: entry.process.start_time and -entry.process.start_time),
    Column("idle", "IDLE", 6, 14, _idle,
           "For how long it has run nothing on the GPU. ≥: since before we looked",
           needs=lambda entry: idle_s([entry.process], entry.gpu.sampled_at or 0),
           sort_key=lambda entry: entry.process.idle_since and -entry.process.idle_since),
    Column("command", "COMMAND", 48, 0, _command,
           "What it is, after the colour of its memory. > scrolls the command itself; Enter shows all of it",
           left=True, gap=2, most=4096,
           sort_key=lambda entry: process_name(entry.process), largest_first=False),
]
# fmt: on
SORTABLE = {column.name: column for column in PROCESS_COLUMNS if column.sort_key}
