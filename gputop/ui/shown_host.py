"""One host as the dashboard shows it: the readings, and what the user has selected, found or paused."""

import contextlib
import getpass
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from gputop.analysis.history import SPANS_S
from gputop.config import Config, ConfigFile
from gputop.formatting.units import format_time
from gputop.model import Gpu, Snapshot, gpu_key
from gputop.sources import HostSource
from gputop.ui.lock_text import lock_sentence
from gputop.ui.node import Node
from gputop.ui.owner_marks import OwnerMarks
from gputop.ui.process_list import ProcessList
from gputop.ui.widgets.process_columns import SORTABLE
from gputop.ui.widgets.traces import HistoryWindow

if TYPE_CHECKING:
    from gputop.ui.locking import Locking

SPANS = {format_time(seconds): seconds for seconds in SPANS_S}
_SAMPLES_IN_VIEW = 30
_NEXT_DIGIT_S = 1.0


class ShownHost:
    """One host's readings and the user's choices, shared by all its pages. Its owner fills `live`."""

    def __init__(
        self, live: Node, config_file: ConfigFile, only_user: str | None, read_only: str | None
    ) -> None:
        self.live = live
        self.read_only = read_only  # why nothing can be locked or signalled
        self.source: HostSource | None = None
        self.locking: Locking | None = None
        self.user: str | None = None  # who is watching
        self.badges: tuple[str, ...] = ()
        self.standing_problem: Callable[[], str | None] = lambda: None  # shown for as long as it lasts
        self.undated: Callable[[float], str | None] = lambda _: None  # names a moment of a log with no dates
        self.processes = ProcessList(only_user)
        self.only_selected_gpu = False
        self.paused: Node | None = None
        self._config_file = config_file
        self._marks = OwnerMarks()
        self._gpu_key: str | None = None
        self._digits = ("", 0.0)
        self._listed_from: tuple[object, ...] = ()

    @property
    def config(self) -> Config:
        return self._config_file.values

    @property
    def node(self) -> Node:
        return self.paused or self.live

    @property
    def snapshot(self) -> Snapshot:
        return self.node.snapshot

    @property
    def gpu(self) -> Gpu | None:
        """The selected one."""
        return self.node.gpu(self._gpu_key) or next(iter(self.snapshot.gpus), None)

    @property
    def has_chosen_gpu(self) -> bool:
        """Until the user selects a GPU, the first is selected by default."""
        return self._gpu_key is not None

    @property
    def span_s(self) -> int:
        wanted = _SAMPLES_IN_VIEW * (self.snapshot.interval_s or 1)
        return SPANS.get(self.config.span) or next((span for span in SPANS_S if span >= wanted), SPANS_S[-1])

    @property
    def window(self) -> HistoryWindow:
        return HistoryWindow(self.node.history, self.span_s)

    @property
    def marks(self) -> OwnerMarks:
        self._marks.update(self.snapshot.gpus, self.node.history)
        return self._marks

    @property
    def descending(self) -> bool:
        return SORTABLE[self.config.sort].largest_first != self.config.sort_reversed

    def picture(self) -> object:
        """Equal for as long as the GPU table and the charts would look the same."""
        return self.snapshot, self.window, self.node.history_reads, self._gpu_key

    def lock_sentence(self, gpu: Gpu) -> str:
        """Its lock in words, with when it ends if it is this dashboard's."""
        if self.locking and self.locking.holdings.held(gpu).given():
            return lock_sentence(gpu, ours=True, left_s=self.locking.time_left(gpu))
        return lock_sentence(gpu)

    def list_processes(self) -> None:
        """Filters and sorts again, if anything that bears on the list has changed."""
        processes, gpus = self.processes, self.snapshot.gpus
        only_gpu = self.gpu if self.only_selected_gpu else None
        sort_key = SORTABLE[self.config.sort].sort_key
        assert sort_key
        filters = (only_gpu, processes.query, processes.only_user)
        wanted = (gpus, filters, processes.tree, processes.folded, sort_key, self.descending)
        if wanted != self._listed_from or gpus is not self._listed_from[0]:
            self._listed_from = wanted
            processes.update(gpus, only_gpu, sort_key, self.descending)

    # ---- Selecting ----

    def select_process(self, row: int) -> None:
        self.processes.cursor = row
        self._gpu_key = gpu_key(self.processes.entries[row].gpu)

    def select_gpu(self, key: str) -> None:
        self._gpu_key, self.processes.cursor = key, None

    def select_number(self, number: int | None) -> bool:
        gpu = next((gpu for gpu in self.snapshot.gpus if gpu.index == number), None)
        if gpu:
            self.select_gpu(gpu_key(gpu))
        return gpu is not None

    def type_digit(self, digit: int) -> None:
        """A digit that comes soon after another makes one number with it, if there is such a GPU."""
        before, typed_at = self._digits
        digits = f"{before}{digit}" if time.monotonic() - typed_at < _NEXT_DIGIT_S else str(digit)
        if not self.select_number(int(digits)):
            digits = str(digit)
            self.select_number(digit)
        self._digits = (digits, time.monotonic())

    def step_gpu(self, step: int) -> None:
        order = [gpu_key(gpu) for gpu in self.snapshot.gpus]
        if self.gpu:
            self.select_gpu(order[(order.index(gpu_key(self.gpu)) + step) % len(order)])


def login_name() -> str | None:
    """Who is watching, where the source cannot say: a recording, or another host."""
    with contextlib.suppress(KeyError, OSError):
        return getpass.getuser()
    return None
