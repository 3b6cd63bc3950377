"""The columns of the process table."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from gputop import states
from gputop.formatting.units import format_pid, format_time
from gputop.model import Gpu, Process, Snapshot
from gputop.output.status import state_age
from gputop.ui import theme
from gputop.ui.lines import Line, Run, cut, text_width
from gputop.ui.process_list import Entry, fitted_name, name_of, place_of
from gputop.ui.widgets.columns import BLANK, MISSING, Column, figure

_KINDS = {"compute": "C", "graphics": "G", "compute+graphics": "C+G", "mps": "MPS"}


class ProcessRow(NamedTuple):
    gpu: Gpu
    process: Process
    host: Snapshot
    mine: bool
    on_selected_gpu: bool
    tagged: bool
    shift: int  # how far the command is scrolled

    @property
    def idle(self) -> bool:
        return self.gpu.state == states.PARKED and self.process.kind != "graphics"


def _text(value: str | None, pen: str = theme.PLAIN) -> Run:
    return (value, pen) if value else MISSING


def _place(row: ProcessRow, width: int) -> Line:
    return [
        ("▌" if row.on_selected_gpu else " ", theme.ACCENT),
        ("●" if row.tagged else " ", theme.WARNING),
        (place_of(Entry(row.gpu, row.process)).rjust(width - 2), theme.PLAIN),
    ]


def _user(row: ProcessRow, _: int) -> Run:
    return _text(row.process.user, theme.MINE if row.mine else theme.PLAIN)


def _memory(row: ProcessRow, _: int) -> Line:
    growth = "↗" if row.process.memory_growth_mib_s else " "
    return [figure(row.process.memory_mib, pen=theme.STRONG), (growth, theme.WARNING)]


def _age(row: ProcessRow, _: int) -> Run:
    started, host = row.process.start_time, row.host
    return _text(None if started is None else format_time(host.time - host.clock_jump_s - started))


def _remark(row: ProcessRow) -> Run:
    age = state_age(row.gpu, row.host.time)
    if row.gpu.state == states.STALLED and row.process.kind != "graphics":
        return f" stalled {age}".rstrip(), theme.state_pen(states.STALLED)
    return (f" idle {age}".rstrip(), theme.state_pen(states.PARKED)) if row.idle else BLANK


def _command(row: ProcessRow, width: int) -> Line:
    name, remark = name_of(row.process), _remark(row)
    room = max(width - len(remark[0]), 1)
    text = cut(name, row.shift, row.shift + room) if row.shift else fitted_name(name, room)
    pen = theme.FAINT if not row.process.command else theme.STRONG if row.mine else theme.PLAIN
    return [(text + " " * (room - text_width(text)), pen), remark]


def _by(field: str) -> Callable[[Entry], Any]:
    return operator.attrgetter(f"process.{field}")


def _has(field: str) -> Callable[[Entry], bool]:
    return lambda entry: getattr(entry.process, field) is not None


def _reading(
    name: str, heading: str, field: str, width: int, rank: int, help: str, unit: str = ""
) -> Column[ProcessRow]:
    def cell(row: ProcessRow, _: int) -> Run:
        return figure(getattr(row.process, field), unit)

    needs = None if name == "peak" else _has(field)
    return Column(name, heading, width, rank, cell, help, needs=needs, sort_key=_by(field))


# `needs` and `sort_key` are given an Entry.
# fmt: off
PROCESS_COLUMNS: list[Column[ProcessRow]] = [
    Column("gpu", "GPU", 5, 3, _place, "Its GPU, or GPU:instance. ▌ marks the selected GPU's, and ● is a tag",
           gap=0, sort_key=operator.attrgetter("gpu.index"), largest_first=False),
    Column("pid", "PID", 7, 2, lambda row, _: _text(format_pid(row.process.pid)), "Its process ID",
           sort_key=_by("pid"), largest_first=False),
    Column("user", "USER", 8, 4, _user, "Its owner. Your own rows are bright, and idle ones dim",
           left=True, gap=2, most=12, sort_key=_by("user"), largest_first=False),
    Column("job", "JOB", 13, 9, lambda row, _: _text(row.process.job), "Its Slurm job, container or pod",
           left=True, most=20, needs=_has("job"), sort_key=_by("job"), largest_first=False),
    Column("type", "TYPE", 4, 12, lambda row, _: _text(_KINDS.get(row.process.kind or "")),
           "Compute, graphics or MPS", needs=lambda entry: entry.process.kind not in (None, "compute")),
    Column("memory", "MiB ", 7, 1, _memory,
           "GPU memory that it holds. ↗: it grows steadily, and Enter shows when the GPU will be full",
           sort_key=_by("memory_mib")),
    _reading("peak", "PEAK", "memory_peak_mib", 6, 8, "Its most GPU memory, since gputop started"),
    _reading("sm", "SM", "sm_percent", 4, 6, "Share of time in which its kernels ran", "%"),
    _reading("cpu", "CPU", "cpu_percent", 5, 10, "CPU use; 100% is one core", "%"),
    _reading("ram", "RAM MiB", "ram_mib", 8, 11, "Resident host memory"),
    Column("time", "TIME", 6, 7, _age, "Its age",
           sort_key=lambda entry: entry.process.start_time and -entry.process.start_time),
    Column("command", "COMMAND", 48, 0, _command, "< and > scroll it; Enter shows all of it",
           left=True, gap=2, most=4096, sort_key=_by("command"), largest_first=False),
]
# fmt: on
SORTABLE = {column.name: column for column in PROCESS_COLUMNS if column.sort_key}
