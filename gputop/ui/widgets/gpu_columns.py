"""The columns of the GPU table."""

from collections.abc import Callable
from typing import NamedTuple

from gputop import states
from gputop.analysis.choice import room_mib
from gputop.analysis.memory_full import is_full
from gputop.analysis.owners import bands
from gputop.formatting.jobs import allocation_text
from gputop.formatting.text import model_name
from gputop.model import Gpu, Snapshot, is_baseline, quantities
from gputop.output.status import state_age
from gputop.ui import theme
from gputop.ui.lines import Line, Run, text_width
from gputop.ui.owner_marks import OwnerMarks
from gputop.ui.widgets import traces
from gputop.ui.widgets.columns import BLANK, MISSING, Column, figure
from gputop.ui.widgets.stacks import stacked_bar

_STATES_WITHOUT_AGE = (*states.WORKING, states.FREE, states.UNKNOWN)  # the line below the table gives theirs
_LOCK_WORDS = {"held": "lock", "kept": "kept", "left_behind": "left"}
_THROTTLE_WORDS = {
    "software_thermal": ("heat", theme.ALARM),
    "hardware_thermal": ("heat", theme.ALARM),
    "power_brake": ("brake", theme.ALARM),
    "hardware_slowdown": ("slow", theme.ALARM),
    "power_limit": ("cap", theme.FAINT),
}


class GpuRow(NamedTuple):
    """What a row's cells are drawn from."""

    gpu: Gpu
    host: Snapshot
    window: traces.HistoryWindow
    selected: bool
    marks: OwnerMarks
    lettered: bool


def _number(row: GpuRow, width: int) -> Run:
    marker, pen = ("▸", theme.ACCENT) if row.selected else (" ", theme.PLAIN)
    return f"{marker}{row.gpu.index:>{width - 1}}", pen


def _state(row: GpuRow, width: int) -> Run:
    gpu = row.gpu
    text = gpu.state if gpu.state in _STATES_WITHOUT_AGE else f"{gpu.state} {state_age(gpu, row.host.time)}"
    if len(text) > width and "h" in text[-4:]:
        text = text[: text.rindex("h") + 1]  # hours are enough
    return text if len(text) <= width else gpu.state, theme.state_pen(gpu.state)


def _name(row: GpuRow, _: int) -> Run:
    return (model_name(row.gpu.name), theme.PLAIN) if row.gpu.name else MISSING


def _sparkline(row: GpuRow, trace: traces.Trace, width: int, pen: str) -> Line:
    """Dots lead up to the first reading, so that a short history does not pass for the next column's."""
    drawn = row.window.sparkline(row.gpu, trace, width).lstrip()
    lead = " " if row.lettered else "·"  # in ASCII a dot is a low reading
    return [(lead * (width - len(drawn)), theme.FRAME), (drawn, pen)]


def _activity(row: GpuRow, width: int) -> Line:
    trace = traces.UTILISATION if row.gpu.sm_activity is None else traces.SM_ACTIVITY
    return _sparkline(row, trace, width, theme.ACTIVITY)


def _memory_bar(row: GpuRow, width: int) -> Run | Line:
    used, total = row.gpu.memory_used_mib, row.gpu.memory_total_mib
    if row.gpu.memory_shared:
        return "shared", theme.MEMORY
    if used is None or not total:
        return BLANK
    held = row.marks.of_gpu(row.gpu)
    return stacked_bar(bands(held.split, held.keys, used), held.marks, total, width, row.lettered)


def _gib(mib: float) -> str:
    return f"{mib / 1024:.{int(mib < 99.95 * 1024)}f}"


def used_memory(row: GpuRow, _: int) -> Run:
    used, total = row.gpu.memory_used_mib, row.gpu.memory_total_mib
    return MISSING if used is None else (_gib(used), theme.ALARM if is_full(used, total) else theme.STRONG)


def _memory(row: GpuRow, width: int) -> Line:
    total = row.gpu.memory_total_mib
    return [used_memory(row, width), BLANK if total is None else (f"/{_gib(total)}", theme.FAINT)]


def _free(row: GpuRow, _: int) -> Run:
    mib = room_mib(row.gpu, row.host)
    pen = theme.state_pen(states.FREE) if row.gpu.state == states.FREE else theme.PLAIN
    return MISSING if mib is None else (_gib(mib), pen)


def clock_note(row: GpuRow, width: int) -> Run:
    lock = row.gpu.lock
    if lock and lock.held_back:
        cause = _THROTTLE_WORDS.get(lock.held_back, _THROTTLE_WORDS["hardware_slowdown"])[0]
        word = _LOCK_WORDS.get(lock.status, "lock")
        texts = (f"{word} {lock.clock_min_mhz} <{cause}", f"{word} <{cause}", f"<{cause}")
        return next((text for text in texts if len(text) <= width), "<slow"), theme.WARNING
    if lock and not is_baseline(lock):
        word = _LOCK_WORDS.get(lock.status, "lock") + ("?" if lock.problem else "")
        for detail in filter(None, (lock.clock_max_mhz, lock.user)):
            if len(longer := f"{word} {detail}") <= width:
                word = longer
        return word, theme.WARNING if lock.problem or lock.status == "left_behind" else theme.LOCKED
    reasons = row.gpu.throttle_reasons or ()
    return next((word for reason, word in _THROTTLE_WORDS.items() if reason in reasons), BLANK)


def _users(row: GpuRow, _: int) -> Run:
    return " ".join(sorted({process.user for process in row.gpu.processes if process.user})), theme.PLAIN


def _allocation(row: GpuRow, _: int) -> Run:
    return (allocation_text(row.gpu.allocation), theme.PLAIN) if row.gpu.allocation else BLANK


def bar_or_allocation(row: GpuRow, width: int) -> Run | Line:
    """For a table with no room for GIVEN TO: an allocated GPU's bar is empty, so its holder stands there."""
    if not (given := row.gpu.allocation) or row.gpu.state != states.ALLOCATED:
        return _memory_bar(row, width)
    text = allocation_text(given)
    fits = text_width(text) <= width
    return text if fits else given.user or text, theme.PLAIN  # half an ID would name another job


def _has(quantity: str) -> Callable[[Snapshot], bool]:
    return lambda host: any(getattr(gpu, quantity) not in (None, ()) for gpu in host.gpus)


def _has_idle_allocation(host: Snapshot) -> bool:
    """Otherwise the processes say whose a GPU is, and a narrow table keeps its bars."""
    return any(gpu.state == states.ALLOCATED for gpu in host.gpus)


def _is_mixed(host: Snapshot) -> bool:
    return len({gpu.name for gpu in host.gpus if gpu.name}) > 1


def _reading(name: str, heading: str, field: str, width: int, rank: int, note: str = "") -> Column[GpuRow]:
    quantity = quantities(Gpu)[field]
    unit = "" if quantity.unit == heading else quantity.unit

    def cell(row: GpuRow, _: int) -> Run:
        return figure(getattr(row.gpu, field), unit)

    gap = 2 if len(heading) < width and not unit else 1  # a bare figure may fill its column
    return Column(name, heading, width, rank, cell, quantity.meaning + note, gap=gap, needs=_has(field))


def _history(trace: traces.Trace, rank: int) -> Column[GpuRow]:
    def cell(row: GpuRow, width: int) -> Line:
        return _sparkline(row, trace, width, trace.pen)

    help = f"Its {trace.name} over time"
    needs = _has(trace.quantity)
    return Column(
        f"{trace.name}_history", trace.name, 8, rank, cell, help, left=True, gap=2, most=18, needs=needs
    )


_NOTE_HELP = (
    "lock, kept or left (behind): gputop changed its settings; with ? they may not hold. "
    "<cap, <heat: that holds it below its lock. "
    "heat, brake, slow: the hardware is slowing it. cap: at its power limit"
)
# `needs` is asked about the host's snapshot.
# fmt: off
GPU_COLUMNS: list[Column[GpuRow]] = [
    Column("gpu", "#", 3, 0, _number, "nvidia-smi's number; ▸ marks the selected one", gap=0),
    Column("state", "STATE", 11, 1, _state, "What it is doing. ≥ means that it began before we looked",
           left=True, gap=2, most=13),
    Column("allocation", "GIVEN TO", 8, 9, _allocation, "The user and the job that Slurm has given it to",
           left=True, needs=_has_idle_allocation),
    Column("card", "CARD", 9, 9, _name, "The model, where they differ", left=True, most=16, needs=_is_mixed),
    _reading("util", "UTIL", "utilization", 4, 2, ". 100% is no proof of work"),
    _reading("sm", "SM", "sm_activity", 4, 10, " (Hopper and later)"),
    _reading("tensor", "TENSOR", "tensor_activity", 6, 16),
    _reading("dram", "DRAM", "dram_activity", 4, 17),
    Column("activity", "activity", 8, 8, _activity, "SM activity over time, or else utilisation",
           left=True, gap=2, most=24, needs=_has("utilization")),
    Column("memory_bar", "MEMORY", 7, 7, _memory_bar,
           "Memory by owner, in the colours of their rows. Grey or +: small jobs. ░ or ?: no listed process",
           left=True, gap=2, most=40, needs=_has("memory_used_mib")),
    Column("memory", "GiB", 9, 2, _memory, "Used and total memory, as nvidia-smi counts them"),
    Column("free", "FREE", 5, 6, _free, "GiB that a new job could have", needs=_has("memory_total_mib")),
    _history(traces.MEMORY, 18),
    _reading("power", "POWER", "power_w", 5, 3),
    _reading("limit", "LIMIT", "power_limit_w", 5, 15),
    _history(traces.POWER, 12),
    _reading("temp", "TEMP", "temperature_c", 5, 4),
    _reading("fan", "FAN", "fan_percent", 4, 13),
    _reading("clock", "MHz", "clock_mhz", 4, 5),
    Column("note", "NOTE", 5, 5, clock_note, _NOTE_HELP, left=True, most=14),
    Column("users", "USERS", 10, 11, _users, "Whose processes are on it",
           left=True, most=24, needs=_has("processes")),
]
# fmt: on
# Those that a MIG instance has a value for.
OF_INSTANCES = ("memory_bar", "memory", "free", "users")
