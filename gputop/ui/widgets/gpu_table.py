"""One row a GPU, and one for each of its MIG instances."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from gputop.formatting.text import model_name
from gputop.model import Gpu, Snapshot, gpu_key, quantities
from gputop.output.status import state_age
from gputop.ui import theme
from gputop.ui.lines import Line, Run, clip, crop
from gputop.ui.widgets import traces
from gputop.ui.widgets.columns import MISSING, Column, figure, fit, headings, row_line
from gputop.ui.widgets.graphs import bar

_NEARLY_FULL = 0.95
_STATES_WITHOUT_AGE = ("busy", "light", "free", "unknown")  # the line below the table gives theirs
_LOCK_WORDS = {"held": "lock", "kept": "kept", "left_behind": "left"}
_THROTTLE_WORDS = {
    "software_thermal": ("heat", theme.ALARM),
    "hardware_thermal": ("heat", theme.ALARM),
    "power_brake": ("brake", theme.ALARM),
    "hardware_slowdown": ("slow", theme.ALARM),
    "power_limit": ("cap", theme.FAINT),
}
_BLANK: Run = ("", theme.PLAIN)


class GpuRow(NamedTuple):
    gpu: Gpu
    now: float
    window: traces.Window
    selected: bool


def _number(row: GpuRow, width: int) -> Run:
    marker, pen = ("▸", theme.ACCENT) if row.selected else (" ", theme.PLAIN)
    return f"{marker}{row.gpu.index:>{width - 1}}", pen


def _state(row: GpuRow, width: int) -> Run:
    gpu = row.gpu
    text = gpu.state if gpu.state in _STATES_WITHOUT_AGE else f"{gpu.state} {state_age(gpu, row.now)}"
    if len(text) > width and "h" in text[-4:]:
        text = text[: text.rindex("h") + 1]  # hours are enough
    return text, theme.state_pen(gpu.state)


def _memory_bar(row: GpuRow, width: int) -> Run:
    used, total = row.gpu.memory_used_mib, row.gpu.memory_total_mib
    if row.gpu.memory_shared:
        return "shared", theme.MEMORY
    if used is None or not total:
        return _BLANK
    return bar(used, total, width), "red" if used > _NEARLY_FULL * total else theme.MEMORY


def _memory(row: GpuRow, _: int) -> Run:
    used, total = row.gpu.memory_used_mib, row.gpu.memory_total_mib
    decimals = 0 if total and total >= 99.95 * 1024 else 1
    parts = [MISSING[0] if used is None else f"{used / 1024:.1f}"]
    if total is not None:
        parts.append(f"{total / 1024:.{decimals}f}")
    return "/".join(parts), theme.FAINT if used is None else theme.PLAIN


def _clock_note(row: GpuRow, width: int) -> Run:
    lock = row.gpu.lock
    if lock:
        word = _LOCK_WORDS.get(lock.status, "lock") + "?" * bool(lock.problem)
        for detail in filter(None, (lock.clock_max_mhz, lock.user)):
            if len(longer := f"{word} {detail}") <= width:
                word = longer
        return word, theme.WARNING if lock.problem or lock.status == "left_behind" else theme.LOCKED
    reasons = row.gpu.throttle_reasons or ()
    return next((word for reason, word in _THROTTLE_WORDS.items() if reason in reasons), _BLANK)


def _users(row: GpuRow, _: int) -> Run:
    return " ".join(sorted({process.user for process in row.gpu.processes if process.user})), theme.PLAIN


def _activity(row: GpuRow, width: int) -> Run:
    trace = traces.UTILISATION if row.gpu.sm_activity is None else traces.SM_ACTIVITY
    return row.window.sparkline(row.gpu, trace, width), theme.ACTIVITY


def _history(trace: traces.Trace) -> Callable[[GpuRow, int], Run]:
    return lambda row, width: (row.window.sparkline(row.gpu, trace, width), trace.pen)


def _reading(heading: str, name: str, width: int, rank: int, note: str = "") -> tuple[str, Column[GpuRow]]:
    quantity = quantities(Gpu)[name]
    unit = "" if quantity.unit == heading else quantity.unit
    return name, Column(
        heading, width, rank, lambda row, _: figure(getattr(row.gpu, name), unit), quantity.meaning + note
    )


def _name(row: GpuRow, _: int) -> Run:
    return (model_name(row.gpu.name), theme.PLAIN) if row.gpu.name else MISSING


_NOTE_HELP = (
    "lock, kept or left (behind): gputop changed its settings; with ? they may not hold. "
    "heat, brake, slow: the hardware is slowing it. cap: at its power limit"
)
_MIXED_CARDS = "mixed cards"
# Each column, after the reading that some GPU must have for it to be shown.
COLUMNS: list[tuple[str, Column[GpuRow]]] = [
    ("index", Column("GPU", 4, 0, _number, "nvidia-smi's number; ▸ marks the selected one", gap=0)),
    ("index", Column("STATE", 12, 1, _state, "See below. ≥ means that it began before we looked", True, 2)),
    (_MIXED_CARDS, Column("NAME", 9, 8, _name, "The card, where they differ", True, most=16)),
    _reading("UTIL", "utilization", 4, 2, ". 100% is no proof of work"),
    _reading("SM", "sm_activity", 4, 6, " (Hopper and later)"),
    _reading("TENSOR", "tensor_activity", 6, 14),
    _reading("DRAM", "dram_activity", 4, 15),
    (
        "utilization",
        Column("ACTIVITY", 8, 7, _activity, "SM activity over time, or else utilisation", True, 2, 24),
    ),
    (
        "memory_used_mib",
        Column("MEMORY", 6, 9, _memory_bar, "Memory in use, against all there is", True, 2, 12),
    ),
    ("index", Column("GiB", 9, 2, _memory, "Used and total memory, as nvidia-smi counts them")),
    ("memory_used_mib", Column("", 8, 12, _history(traces.MEMORY), left=True, most=24)),
    _reading("POWER", "power_w", 5, 3),
    _reading("LIMIT", "power_limit_w", 5, 11),
    ("power_w", Column("", 8, 13, _history(traces.POWER), left=True, most=24)),
    _reading("TEMP", "temperature_c", 5, 4),
    _reading("FAN", "fan_percent", 4, 10),
    _reading("MHz", "clock_mhz", 5, 5),
    ("index", Column("", 5, 2, _clock_note, _NOTE_HELP, True, most=16)),
    ("processes", Column("USERS", 10, 16, _users, "Whose processes are on it", True, most=24)),
]
_NEEDS = {need for need, _ in COLUMNS} - {_MIXED_CARDS}


@functools.lru_cache(maxsize=4)
def _layout(available: frozenset[str], width: int) -> list[Column[GpuRow]]:
    return fit([column for need, column in COLUMNS if need in available], width)


class GpuTable:
    def __init__(self) -> None:
        self._reported: set[str] = set()  # a column stays once a GPU has filled it, so nothing jumps

    def lines(
        self, snapshot: Snapshot, window: traces.Window, selected: str | None, width: int
    ) -> list[Line]:
        """The heading, then a line for each item of `row_owners`."""
        gpus = snapshot.gpus
        self._reported.update(
            need
            for need in _NEEDS - self._reported
            if any(getattr(gpu, need) not in (None, ()) for gpu in gpus)
        )
        if len({gpu.name for gpu in gpus if gpu.name}) > 1:
            self._reported.add(_MIXED_CARDS)
        columns = _layout(frozenset(self._reported | {"index"}), width)
        lines = [headings(columns)]
        for gpu in gpus:
            row = GpuRow(gpu, snapshot.time, window, gpu_key(gpu) == selected)
            if gpu.error:
                lines.append(_silent_row(row, columns, width))
            else:
                lines.append(row_line(columns, row))
            lines += _instance_rows(row, columns)
        return lines


def row_owners(gpus: Sequence[Gpu]) -> list[str]:
    """The key of the GPU that each row belongs to."""
    return [gpu_key(gpu) for gpu in gpus for _ in range(1 + len(gpu.mig))]


def _silent_row(row: GpuRow, columns: Sequence[Column[GpuRow]], width: int) -> Line:
    start = row_line(columns[:2], row)
    room = width - sum(column.gap + column.width for column in columns[:2]) - 1
    note, pen = _clock_note(row, 5)
    error = clip((row.gpu.error or "").removeprefix("lost: "), max(room - len(note) - 1, 0))
    return [*start, (f" {error} ", "red"), (note, pen)]


def _instance_rows(parent: GpuRow, columns: Sequence[Column[GpuRow]]) -> list[Line]:
    lines = []
    for instance in parent.gpu.mig:
        gpu = Gpu(
            instance.index,
            memory_used_mib=instance.memory_used_mib,
            memory_total_mib=instance.memory_total_mib,
            processes=tuple(p for p in parent.gpu.processes if p.mig_uuid == instance.uuid),
        )
        own = row_line([_for_instance(column) for column in columns], parent._replace(gpu=gpu))
        label = (
            f"     └ {parent.gpu.index}:{instance.index} MIG {(instance.name or '').rpartition('MIG ')[2]}"
        )
        lines.append([(label, theme.FAINT), *crop(own, len(label), sum(c.gap + c.width for c in columns))])
    return lines


def _for_instance(column: Column[GpuRow]) -> Column[GpuRow]:
    if column.cell in (_memory, _memory_bar, _users):
        return column
    return Column("", column.width, 0, lambda *_: _BLANK, gap=column.gap)
