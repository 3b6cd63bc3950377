"""The GPU table: a row for each GPU, and one for each of its MIG instances."""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace

from textual import events

from gputop import states
from gputop.formatting.jobs import allocation_text
from gputop.formatting.text import count
from gputop.model import Gpu, error_cause, gpu_key
from gputop.output.status import state_age
from gputop.ui import theme
from gputop.ui.lines import Line, clip, crop, side_by_side, text_width
from gputop.ui.shown_host import ShownHost
from gputop.ui.widgets.columns import BLANK, Column, Reported, chosen, fit, headings, row_line, total_width
from gputop.ui.widgets.gpu_columns import (
    GPU_COLUMNS,
    OF_INSTANCES,
    GpuRow,
    bar_or_allocation,
    clock_note,
    used_memory,
)
from gputop.ui.widgets.panel import TITLE_MARGIN, Panel, scrolled

_LEAST_HALF_WIDTH = 38
_NARROW = 60  # below this a state loses its age
_ROOMY = 100  # below this no gap between columns is wider than a cell
_TALLEST_SHARE = 0.4  # of the screen; taller than that, the table goes into two halves


@functools.lru_cache(maxsize=4)
def _layout(
    names: tuple[str, ...], reported: frozenset[str], width: int, allocation_width: int
) -> list[Column[GpuRow]]:
    """The memory bar takes its share of the width before minor columns do, and wider gaps come last."""
    least = {"memory_bar": max(7, (width - 30) // 6), "state": 7 if width < _NARROW else 11}
    if "allocation" in reported:
        least["allocation"] = allocation_width
        least["state"] = len(states.ALLOCATED if width < _NARROW else f"{states.ALLOCATED} ≥10m")
    columns = [
        replace(
            column, width=least.get(column.name, column.width), gap=min(column.gap, 1 + (width >= _ROOMY))
        )
        for column in chosen(GPU_COLUMNS, names)
        if column.name in reported
    ]
    tight, spaced = fit(columns, width), fit([replace(c, gap=c.gap and 2) for c in columns], width)
    shown = spaced if width >= _ROOMY and len(spaced) == len(tight) else tight
    if "memory_bar" not in _names(shown):
        shortened = fit([_shortened(column) for column in columns], width)
        if _names(shortened) >= _names(shown) | {"memory_bar", "free"}:
            shown = shortened
    if "allocation" in _names(columns) - _names(shown):
        return [replace(c, cell=bar_or_allocation) if c.name == "memory_bar" else c for c in shown]
    return shown


def _names(columns: Sequence[Column[GpuRow]]) -> set[str]:
    return {column.name for column in columns}


def _shortened(column: Column[GpuRow]) -> Column[GpuRow]:
    """A short bar takes the place of the total memory, which FREE makes up for."""
    if column.name == "memory":
        return replace(column, width=4, cell=used_memory)
    return replace(column, width=len(column.heading)) if column.name == "memory_bar" else column


class GpuTable(Panel):
    """The table of GPUs. Where it would be too tall, it is drawn as two halves side by side."""

    DEFAULT_CSS = "GpuTable { height: 4; border: round $pen-frame; padding-right: 1; }"

    def __init__(self, host: ShownHost) -> None:
        super().__init__()
        self._host = host
        self._reported = Reported()
        self._allocation_width = len("GIVEN TO")  # it only grows, so that nothing jumps back and forth
        self._top = 0

    def _owners(self) -> list[Gpu]:
        """The GPU that each row belongs to."""
        return [gpu for gpu in self._host.snapshot.gpus for _ in range(1 + len(gpu.mig))]

    def _halves(self) -> int:
        width, height = self.app.size
        too_tall = len(self._owners()) > max(_TALLEST_SHARE * height, 8)
        return 2 if too_tall and (width - 3) // 2 >= _LEAST_HALF_WIDTH else 1

    def rows_wanted(self) -> int:
        return max(math.ceil(len(self._owners()) / self._halves()), 1)

    def inputs(self) -> object:
        return self._host.picture(), self._host.config.gpu_columns

    def draw(self, width: int, height: int) -> list[Line]:
        snapshot, selected = self._host.snapshot, self._host.gpu
        if selected is None:
            self.set_titles([("GPUs", theme.ACCENT)])
            return [
                [(f" {clip(snapshot.error or 'Waiting for the first figures…', width - 1)}", theme.WARNING)]
            ]
        self._reported.look_at(GPU_COLUMNS, [snapshot])
        halves, owners, rows = self._halves(), self._owners(), max(height - 1, 1)
        each = width // halves
        gutter = min(each - _LEAST_HALF_WIDTH, 2 if each > _NARROW else 1) if halves > 1 else 0
        holders = (text_width(allocation_text(gpu.allocation)) for gpu in snapshot.gpus if gpu.allocation)
        self._allocation_width = max([self._allocation_width, *holders])
        names = self._host.config.gpu_columns
        columns = _layout(names, frozenset(self._reported), each - gutter, self._allocation_width)
        window, lines = self._host.window, []
        for gpu in snapshot.gpus:
            row = GpuRow(
                gpu, snapshot, window, gpu is selected, self._host.marks, theme.uses_letters(self.app)
            )
            lines += [_silent_row(row, columns, each) if gpu.error else row_line(columns, row)]
            lines += _instance_rows(row, columns)
        cursor = next(n for n, gpu in enumerate(owners) if gpu is selected)
        self._top = scrolled(self._top, cursor, rows * halves, len(lines))
        hidden = len(lines) - rows * halves
        self.set_titles(
            [(count(len(snapshot.gpus), "GPU"), theme.ACCENT)],
            _reason(selected, snapshot.time, self.outer_size.width - TITLE_MARGIN),
            [(f"{hidden} more ←→", theme.WARNING)] if hidden > 0 else None,
        )
        blocks = [[headings(columns), *lines[self._top + half * rows :][:rows]] for half in range(halves)]
        return blocks[0] if halves == 1 else side_by_side(blocks, each, 0)

    def on_mouse_down(self, event: events.MouseDown) -> None:
        if (at := event.get_content_offset(self)) and at.y > 0:
            half = at.x * self._halves() // self.size.width
            for gpu in self._owners()[self._top + half * (self.size.height - 1) + at.y - 1 :][:1]:
                self._host.select_gpu(gpu_key(gpu))
                self.app.redraw()

    async def on_click(self, event: events.Click) -> None:
        if event.chain == 2:
            await self.run_action("screen.show_gpu")


def _reason(gpu: Gpu, now: float, width: int) -> Line:
    number, state = f"GPU {gpu.index}  ", f"{gpu.state} {state_age(gpu, now)}".strip()
    reason = clip(f": {gpu.reason}", max(width - len(number) - len(state), 1)) if gpu.reason else ""
    return [(number, theme.STRONG), (state, theme.state_pen(gpu.state)), (reason, theme.PLAIN)]


def _silent_row(row: GpuRow, columns: Sequence[Column[GpuRow]], width: int) -> Line:
    """A GPU with no readings: why, in their place."""
    named = [column for column in columns if column.name in ("gpu", "state")]
    note, pen = clock_note(row, 5)
    room = max(width - total_width(named) - len(note) - 2, 0)
    error = clip(error_cause(row.gpu), room)
    return [*row_line(named, row), (f" {error} ", "red"), (note, pen)]


def _instance_rows(parent: GpuRow, columns: Sequence[Column[GpuRow]]) -> list[Line]:
    lines = []
    for instance in parent.gpu.mig:
        gpu = Gpu(
            instance.index,
            memory_used_mib=instance.memory_used_mib,
            memory_total_mib=instance.memory_total_mib,
            processes=tuple(p for p in parent.gpu.processes if p.mig_uuid == instance.uuid),
        )
        own = [c if c.name in OF_INSTANCES else replace(c, cell=lambda *_: BLANK) for c in columns]
        first = next((n for n, column in enumerate(columns) if column.name in OF_INSTANCES), len(columns))
        label = f"   └ {parent.gpu.index}:{instance.index} MIG {(instance.name or '').rpartition('MIG ')[2]}"
        start = crop([(label, theme.FAINT)], 0, total_width(columns[:first]))
        lines.append(start + row_line(own[first:], parent._replace(gpu=gpu)))
    return lines
