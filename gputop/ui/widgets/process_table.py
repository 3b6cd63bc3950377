"""The process table. Only the rows that are on screen are ever formatted."""

import functools
from collections.abc import Sequence
from dataclasses import replace

from textual import events

from gputop import states
from gputop.analysis.holders import totals_by_user
from gputop.analysis.jobs import Placement, group, job_key
from gputop.analysis.thresholds import STRAY_MIB
from gputop.formatting.text import count
from gputop.model import Gpu, Snapshot
from gputop.output.process_text import strays, strays_of
from gputop.ui import theme
from gputop.ui.job_tree import TreeRow, as_tree_row
from gputop.ui.lines import Line, line_width
from gputop.ui.process_list import name_of, place_of, placements_of
from gputop.ui.shown_host import ShownHost
from gputop.ui.widgets.columns import (
    Column,
    Reported,
    chosen,
    column_at,
    fit,
    headings,
    highlighted,
    row_line,
)
from gputop.ui.widgets.panel import TITLE_MARGIN, Panel, scrolled
from gputop.ui.widgets.process_columns import PLACE_MARKS, PROCESS_COLUMNS, SORTABLE, ProcessRow, idle_for

_SCROLL_STEP = 16
_TREE_WIDTH = 72  # of the command, which there has more remarks beside it
_BESIDE_A_TREE = 56  # cells that the other columns keep there, unless the terminal is narrow
_WIDEST_PLACE = 11  # of a list of GPUs
_RANKS_IN_A_TREE = {"tree_cpu": 6, "peak": 15}
_UNDIMMED = (theme.PLAIN, theme.STRONG)


@functools.lru_cache(maxsize=4)
def _layout(
    names: tuple[str, ...],
    reported: frozenset[str],
    sorted_by: str,
    descending: bool,
    width: int,
    tree: bool,
    place_width: int,
) -> list[Column[ProcessRow]]:
    columns = []
    for column in chosen(PROCESS_COLUMNS, names):
        if column.name == "command":
            in_a_tree = min(_TREE_WIDTH, max(width - _BESIDE_A_TREE, width * 2 // 5))
            column = replace(column, width=in_a_tree if tree else min(column.width, width // 3))
        elif column.name == "gpu":
            column = replace(column, width=max(column.width, PLACE_MARKS + place_width))
        elif tree:
            column = replace(column, rank=_RANKS_IN_A_TREE.get(column.name, column.rank))
        if column.name == sorted_by:
            columns.append(replace(column, heading=column.heading.rstrip() + "▴▾"[descending], rank=1))
        elif column.name in reported:
            columns.append(column)
    return fit(columns, width)


class ProcessTable(Panel):
    """The table of processes, or of jobs as a tree. `ProcessList` decides its rows."""

    DEFAULT_CSS = "ProcessTable { height: 1fr; border: round $pen-frame; padding-right: 1; }"

    def __init__(self, host: ShownHost) -> None:
        super().__init__()
        self._host, self._processes = host, host.processes
        self._top = 0
        self._shift = 0
        self._place_widths = {False: 0, True: 0}
        self._reported = Reported()
        self._columns: list[Column[ProcessRow]] = []
        self._totals_for: tuple[Sequence[Gpu], list[Line]] = ((), [])

    @property
    def rows(self) -> int:
        return max(self.size.height - 1, 0)

    def _visible(self) -> Sequence[Placement]:
        rows = self._processes.entries[self._top : self._top + self.rows]
        return list(map(as_tree_row, rows)) if self._processes.tree else rows

    def sortable(self) -> list[str]:
        """The names of the columns to sort by, without those that nothing fills."""
        self._reported.look_at(PROCESS_COLUMNS, self._visible())
        return [name for name in SORTABLE if name in self._reported or name == self._host.config.sort]

    def move(self, step: int) -> None:
        entries, cursor = self._processes.entries, self._processes.cursor
        if entries:
            start = self._top - (step > 0) if cursor is None else cursor
            self._host.select_process(max(0, min(start + step, len(entries) - 1)))

    def scroll_commands(self, direction: int) -> None:
        longest = max((len(process.command or name_of(process)) for _, process in self._visible()), default=0)
        self._shift = max(0, min(self._shift + direction * _SCROLL_STEP, longest - _SCROLL_STEP))

    def draw(self, width: int, height: int) -> list[Line]:
        host, processes, config = self._host, self._processes, self._host.config
        snapshot, selected = host.snapshot, host.gpu
        self._top = scrolled(self._top, processes.cursor, self.rows, len(processes.entries))
        visible = self._visible()
        places = list(map(place_of, visible))
        if host.source:
            host.source.prefer([process.pid for entry in visible for _, process in placements_of(entry)])
        self._reported.look_at(PROCESS_COLUMNS, visible)
        columns = self._columns = _layout(
            config.process_columns,
            frozenset(self._reported),
            config.sort,
            host.descending,
            width,
            processes.tree,
            self._place_width(places),
        )
        self._set_titles(snapshot)
        lines = [headings(columns, config.sort)]
        has_idle = any(column.name == "idle" for column in columns)
        marks, lettered = host.marks, theme.uses_letters(self.app)
        rows = zip(visible, places, self._strays(visible), strict=True)
        for number, (entry, place, stray) in enumerate(rows, self._top):
            placements = placements_of(entry)
            row = ProcessRow(
                entry,
                snapshot,
                place,
                idle_for(entry, snapshot, stray),
                mine=host.user is not None and entry.process.user == host.user,
                on_selected_gpu=len(snapshot.gpus) > 1 and any(gpu is selected for gpu, _ in placements),
                tagged=all(process.pid in processes.tagged for _, process in placements),
                shift=self._shift,
                mark=marks.of_process(entry.process).run(1, lettered),
                stray=stray,
                has_idle_column=has_idle,
            )
            line = row_line(columns, row)
            if number == processes.cursor:
                line = highlighted(line, width)
            elif row.idle is not None:
                line = [(text, theme.FAINT if pen in _UNDIMMED else pen) for text, pen in line]
            lines.append(line)
        return lines if visible else [*lines, [(f"  {self._why_empty(snapshot)}", theme.FAINT)]]

    def _place_width(self, places: Sequence[str]) -> int:
        """It only grows, so that the columns stay put as rows scroll by. The flat list has its own."""
        tree, widths = self._processes.tree, self._place_widths
        widths[tree] = min(max([widths[tree], *map(len, places)]), _WIDEST_PLACE)
        return widths[tree]

    def _strays(self, visible: Sequence[Placement]) -> list[str | None]:
        """A remark for each row that has a stray context."""
        if self._processes.tree:
            rows = [row for row in visible if isinstance(row, TreeRow)]
            return [None if row.is_job else strays_of(row.placements, row.job) for row in rows]
        keys = {job_key(p) for _, p in visible if p.job_key and (p.memory_mib or 0) <= STRAY_MIB}
        gpus = self._host.snapshot.gpus if keys else ()
        jobs = group(Placement(gpu, p) for gpu in gpus for p in gpu.processes if p.job_key in keys)
        found = {place: text for job in jobs for place, text in strays(job).items()}
        return [found.get((gpu.index, process.pid)) for gpu, process in visible]

    def _set_titles(self, snapshot: Snapshot) -> None:
        processes, shown, gpu = self._processes, self._processes.matching, self._host.gpu
        counted = (f"{shown:,} of " if shown != processes.total else "") + count(processes.total, "process")
        if processes.tree:
            counted = f"{count(processes.jobs, 'job')}, {counted}"
        known = processes.total or (snapshot.gpus and all(gpu.processes_listed for gpu in snapshot.gpus))
        notes = [
            f"user {processes.only_user}" if processes.only_user is not None else "",
            f"GPU {gpu.index}" if gpu and self._host.only_selected_gpu else "",
            f"/{processes.query}" if processes.query else "",
            f"{len(processes.tagged)} tagged" if processes.tagged else "",
        ]
        title = [(counted if known else "Processes", theme.ACCENT)]
        title += [(f"  {note}", theme.WARNING) for note in notes if note]
        if len(processes.entries) > self.rows > 0:
            title.append((f"  {self._top + 1}-{self._top + self.rows}", theme.FAINT))
        totals: Line = []
        for total in self._totals(snapshot):
            if line_width(title + totals + total) > self.outer_size.width - TITLE_MARGIN - 1:
                break
            totals += total
        self.set_titles(title, note=totals[1:])

    def _totals(self, snapshot: Snapshot) -> list[Line]:
        if self._totals_for[0] is not snapshot.gpus:
            totals = [
                [
                    ("  ", theme.PLAIN),
                    (f"{total.user} ", theme.MINE if total.user == self._host.user else theme.FAINT),
                    (f"{total.memory_mib / 1024:.1f} GiB", theme.PLAIN),
                ]
                for total in totals_by_user(snapshot.gpus)
                if total.user and total.memory_mib is not None
            ]
            self._totals_for = (snapshot.gpus, totals)
        return self._totals_for[1]

    def _why_empty(self, snapshot: Snapshot) -> str:
        if self._processes.total:
            return "None match. Esc clears the search; u shows every user, and f every GPU."
        if not snapshot.gpus or not all(gpu.processes_listed for gpu in snapshot.gpus):
            return "The list of processes is unknown, so there may be some."
        if any(gpu.state not in (states.FREE, states.ALLOCATED, states.UNKNOWN) for gpu in snapshot.gpus):
            return "The driver lists none. In a container, other people's processes are hidden."
        return "Nothing is using a GPU."

    def on_mouse_down(self, event: events.MouseDown) -> None:
        if (at := event.get_content_offset(self)) is None:
            return
        if at.y == 0 and (column := column_at(self._columns, at.x)) and column.sort_key:
            again = column.name == self._host.config.sort
            self.app.choose(sort=column.name, sort_reversed=again and not self._host.config.sort_reversed)
        elif 0 < at.y <= len(self._visible()):
            self._host.select_process(self._top + at.y - 1)
            self.app.redraw()

    async def on_click(self, event: events.Click) -> None:
        if event.chain == 2 and (at := event.get_content_offset(self)) and at.y > 0:
            await self.run_action("screen.show_process")
