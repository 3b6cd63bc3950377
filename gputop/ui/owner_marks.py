"""The colour, or the letter, by which each owner of memory is known in the bar, the chart and its rows."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from gputop.analysis.history import History
from gputop.analysis.jobs import job_key
from gputop.analysis.owners import MemorySplit, Owner, banded_owners, memory_split
from gputop.model import Gpu, Process, gpu_key
from gputop.ui import theme
from gputop.ui.lines import Run


class OwnerMark(NamedTuple):
    """How one band of memory is drawn."""

    pen: str
    letter: str  # takes the place of the glyph where there is no colour
    glyph: str = "■"

    def run(self, cells: int, lettered: bool) -> Run:
        return (self.letter if lettered else self.glyph) * cells, self.pen


# One for each owner that can have a band. Red is kept for alarms.
_MARKS = tuple(map(OwnerMark, ("blue", "magenta", "cyan", "yellow", "green"), "ABCDE"))
OTHERS = OwnerMark(theme.FRAME, "+")
UNEXPLAINED = OwnerMark(theme.FAINT, "?", "░")


class GpuOwners(NamedTuple):
    """Who holds one GPU's memory."""

    split: MemorySplit
    owners: list[Owner]  # those with a band of their own, largest first
    marks: list[OwnerMark]  # of each band, as `analysis.owners.bands` orders them

    @property
    def keys(self) -> list[str]:
        return [owner.key for owner in self.owners]


class OwnerMarks:
    """Gives each job a mark that it keeps, and that no other job on any of its GPUs has."""

    def __init__(self) -> None:
        self._gpus: Sequence[Gpu] = ()
        self._marks: dict[str, OwnerMark] = {}
        self._splits: dict[str, MemorySplit] = {}

    def update(self, gpus: Sequence[Gpu], history: History) -> None:
        if gpus is self._gpus:
            return
        self._gpus, self._splits = gpus, {gpu_key(gpu): history.split(gpu) for gpu in gpus}
        neighbours: dict[str, set[str]] = {}
        for gpu in gpus:
            keys = [owner.key for owner in banded_owners(gpu, self._splits[gpu_key(gpu)])]
            for key in keys:
                neighbours.setdefault(key, set()).update(keys)
        before, marks = self._marks, dict[str, OwnerMark]()
        uses: Counter[OwnerMark] = Counter()
        for key in sorted(neighbours, key=lambda key: key not in before):  # those that have a mark go first
            taken = {marks.get(other) for other in neighbours[key]}
            mark = before.get(key)
            if mark is None or mark in taken:
                mark = min(_MARKS, key=lambda one: (one in taken, uses[one]))
            marks[key] = mark
            uses[mark] += 1
        self._marks = marks

    def of_process(self, process: Process) -> OwnerMark:
        return self._marks.get(job_key(process), OTHERS)

    def of_gpu(self, gpu: Gpu) -> GpuOwners:
        """`gpu` may also stand for a MIG instance, which has no UUID here."""
        split = self._splits.get(gpu.uuid or "") or memory_split(gpu.processes)
        owners = [owner for owner in banded_owners(gpu, split) if owner.key in self._marks]
        return GpuOwners(split, owners, [*(self._marks[owner.key] for owner in owners), OTHERS, UNEXPLAINED])
