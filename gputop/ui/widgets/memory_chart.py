"""The chart of a GPU's memory, stacked by owner."""

import itertools

from gputop.analysis.choice import room_mib
from gputop.analysis.owners import Owner, bands
from gputop.formatting.units import format_reading
from gputop.model import Gpu
from gputop.ui import theme
from gputop.ui.lines import Line, Run, clip
from gputop.ui.widgets import traces
from gputop.ui.widgets.charts import Chart, Plot
from gputop.ui.widgets.stacks import stacked_area

_LEAST_SHOWN_MIB = 100  # of the bands that are nobody's own
_NARROWEST_LEGEND, _WIDEST_LEGEND = 20, 32


class MemoryChart(Chart):
    """Those who hold memory now each have a band. Small jobs, and those that have ended, share one."""

    DEFAULT_CSS = "MemoryChart { width: 1.25fr; }"

    def heading(self, gpu: Gpu) -> Run:
        return f"Memory, GPU {gpu.index}", f"bold {theme.MEMORY}"

    def legend_width(self, width: int) -> int:
        return max(_NARROWEST_LEGEND, min(width * 2 // 5, _WIDEST_LEGEND))

    def legend(self, gpu: Gpu) -> list[tuple[Line, str]]:
        held, lettered = self.host.marks.of_gpu(gpu), theme.uses_letters(self.app)
        room = self.legend_width(self.size.width) - len("■  99.9")
        names = [*(clip(_short(owner), room) for owner in held.owners), "small or ended", "unexplained"]
        columns = [parts for parts in self._bands(gpu, 8)[0] if parts]
        now = bands(held.split, held.keys, gpu.memory_used_mib or 0)
        rows = [
            ([mark.run(1, lettered), (f" {name}", theme.PLAIN)], _gib(now[place]))
            for place, (mark, name) in enumerate(zip(held.marks, names, strict=True))
            if place < len(held.owners) or any(parts[place] >= _LEAST_SHOWN_MIB for parts in columns)
        ]
        totals = {
            "free": room_mib(gpu, self.host.snapshot),
            "used": gpu.memory_used_mib,
            "peak": max(map(sum, columns), default=None),
        }
        return rows + [([(f"  {name}", theme.FAINT)], _gib(mib)) for name, mib in totals.items()]

    def plot(self, gpu: Gpu, width: int, height: int) -> Plot:
        columns, top = self._bands(gpu, width)
        marks = self.host.marks.of_gpu(gpu).marks
        rows = stacked_area(columns, marks, top or 1, height, theme.uses_letters(self.app))
        return Plot(rows, top and top / 1024, "GiB, shared" if gpu.memory_shared else "GiB")

    def _bands(self, gpu: Gpu, width: int) -> tuple[list[list[float] | None], float | None]:
        """Each column's bands, and the top of the scale."""
        window, keys = self.host.window, self.host.marks.of_gpu(gpu).keys
        values, top = window.read(gpu, traces.MEMORY, width)
        pairs = zip(window.history.splits(gpu, window.span_s, width), values, strict=True)
        columns: list[list[float] | None] = []
        for (split, used), alike in itertools.groupby(pairs):  # memory seldom changes
            parts = None if used is None or split is None else bands(split, keys, used)
            columns += [parts for _ in alike]
        return columns, top


def _short(owner: Owner) -> str:
    """Its user, and its title without the kind of program that a label begins with."""
    name = owner.title if owner.title.startswith("notebook in") else owner.title.split(" ", 1)[-1]
    return f"{owner.user} {name}" if owner.user else name


def _gib(mib: float | None) -> str:
    return format_reading(mib and mib / 1024, decimals=1)
