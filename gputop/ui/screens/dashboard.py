"""The main screen: one host's GPUs and processes."""

from collections.abc import Callable, Sequence

from gputop.analysis.history import SPANS_S
from gputop.formatting.units import format_time
from gputop.model import PROBLEM_STATES, Gpu, Process, Snapshot, gpu_key
from gputop.output.status import state_age
from gputop.sources import HostSource
from gputop.ui import keys, theme
from gputop.ui.lines import Line, clip, rule
from gputop.ui.locking import lock_sentence
from gputop.ui.node import Node
from gputop.ui.process_list import ProcessList
from gputop.ui.screens.events import Events
from gputop.ui.screens.gpu_details import GpuDetails
from gputop.ui.screens.help import DASHBOARD_COLUMNS, Help
from gputop.ui.screens.process_details import ProcessPage
from gputop.ui.screens.room import Room, share_room
from gputop.ui.view import View, moved, scrolled
from gputop.ui.widgets.footer import footer
from gputop.ui.widgets.gpu_table import GpuTable, row_owners
from gputop.ui.widgets.header import header
from gputop.ui.widgets.process_table import ProcessTable
from gputop.ui.widgets.traces import Window, gpu_charts


class Dashboard(View):
    """Shows `node`, which its owner fills. It changes nothing."""

    bindings: tuple[keys.Key, ...] = keys.DASHBOARD
    why_read_only = "This dashboard is read-only."
    events_page, gpu_page, process_page = Events, GpuDetails, ProcessPage

    def __init__(
        self,
        node: Node,
        *,
        only_user: str | None = None,
        source: HostSource | None = None,
    ) -> None:
        self.live, self.source = node, source
        self.user: str | None = None  # who is watching, where that means anything
        self.standing_problem: Callable[[], str | None] = lambda: None  # shown for as long as it lasts
        self.span_s: float | None = None  # chosen from the first snapshot's interval
        self.processes = ProcessList(only_user)
        self._paused: Node | None = None
        self._gpu_key: str | None = None
        self._gpu_table, self._process_table = GpuTable(), ProcessTable(self.processes)
        self._gpu_top = 0
        self._room = Room(0, 0, 0)
        self._listed: Sequence[Gpu] | None = None
        self._drawn: tuple[object, Snapshot | None, list[Line]] = (None, None, [])

    # ---- What is shown ----

    @property
    def node(self) -> Node:
        return self._paused or self.live

    @property
    def gpu(self) -> Gpu | None:
        return self.node.gpu(self._gpu_key) or next(iter(self.node.snapshot.gpus), None)

    @property
    def window(self) -> Window:
        wanted = 30 * (self.node.snapshot.interval_s or 1)
        return Window(
            self.node.history, self.span_s or next((s for s in SPANS_S if s >= wanted), SPANS_S[-1])
        )

    def badges(self) -> list[str]:
        return ["DEMO"] * self.node.snapshot.demo + ["PAUSED"] * bool(self._paused)

    def heading(self, width: int) -> Line:
        return header(self.node.snapshot, self.badges(), width)

    def bottom(self, width: int) -> list[Line]:
        """The lines under the processes."""
        return [self._notice(width), footer(self, width)]

    def draw(self, width: int, height: int) -> list[Line]:
        snapshot, bottom = self.node.snapshot, self.bottom(width)
        self._list_processes()
        if snapshot.gpus:
            room = share_room(height - len(bottom), len(row_owners(snapshot.gpus)), self.processes.total)
            self._room = room
            lines = self._upper(width) + self._process_table.lines(snapshot, width, room.processes)
            if self.source:
                self.source.prefer([process.pid for _, process in self._process_table.visible()])
        else:
            lines = [
                self.heading(width),
                [],
                [(f" {snapshot.error or 'Waiting for the first figures…'}", theme.WARNING)],
            ]
        if not self.processes.search.typing and (message := self.app.message(width)):
            bottom = message + bottom[1:]
        above = max(height - len(bottom), min(len(lines), 3))
        return (lines + [[]] * above)[:above] + bottom

    def _list_processes(self, again: bool = False) -> None:
        gpus = self.node.snapshot.gpus
        if again or gpus is not self._listed:
            self._listed = gpus
            self.processes.update(gpus)

    def _upper(self, width: int) -> list[Line]:
        """All above the processes. A key that only moves among one GPU's processes leaves it as it was."""
        snapshot, gpu, window, room = self.node.snapshot, self.gpu, self.window, self._room
        assert gpu
        view = (gpu_key(gpu), window, room, width, self.badges())
        if view != self._drawn[0] or snapshot is not self._drawn[1]:
            owners = row_owners(snapshot.gpus)
            self._gpu_top = scrolled(self._gpu_top, owners.index(gpu_key(gpu)), room.gpus, len(owners))
            heading, *rows = self._gpu_table.lines(snapshot, window, gpu_key(gpu), width)
            hidden = len(rows) - room.gpus
            charts = gpu_charts(gpu, window, width, room.charts)
            lines = [
                self.heading(width),
                heading,
                *rows[self._gpu_top : self._gpu_top + room.gpus],
                _reason(gpu, snapshot.time, width, f"{hidden} more ←→" if hidden > 0 else ""),
                *charts,
                *[[]] * (room.charts - len(charts)),
            ]
            self._drawn = (view, snapshot, lines)
        return self._drawn[2]

    def _notice(self, width: int) -> Line:
        """What to say when there is no message: a search, or the most pressing standing fact."""
        if self.processes.search.typing:
            return self.processes.search.line()
        snapshot, selected = self.node.snapshot, self.gpu
        if problem := (snapshot.gpus and snapshot.error) or self.standing_problem():
            return [(" " + clip(problem, width - 1), theme.ALARM)]
        for gpu in (selected, *snapshot.gpus):
            if gpu and gpu.lock:
                text = f"GPU {gpu.index} {lock_sentence(gpu, self.holds(gpu))}"
                return [(" " + clip(text, width - 1), theme.WARNING if gpu.lock.problem else theme.LOCKED)]
        others = [
            gpu
            for gpu in snapshot.gpus
            if gpu.state in PROBLEM_STATES and gpu is not selected and not gpu.error
        ]
        if others:
            worst = min(others, key=lambda gpu: PROBLEM_STATES.index(gpu.state))
            return [(" " + clip(f"GPU {worst.index} {worst.state}: {worst.reason}", width - 1), "red")]
        return []

    def holds(self, gpu: Gpu) -> bool:
        """Whether its lock is this dashboard's."""
        return False

    # ---- Input ----

    def allows(self, key: keys.Key) -> bool:
        if key.action == "toggle_user":
            return bool(self.user or self.processes.only_user)
        return not key.changes

    def refused(self, key: keys.Key) -> None:
        if key.changes:
            self.app.say(self.why_read_only, theme.WARNING)

    def press(self, name: str) -> None:
        self._list_processes()
        super().press(name)

    def typed(self, name: str) -> bool:
        if taken := self.processes.search.take(name):
            self._list_processes(again=True)
        return taken

    def clicked(self, x: int, y: int) -> None:
        owners = row_owners(self.node.snapshot.gpus)[self._gpu_top : self._gpu_top + self._room.gpus]
        process_row = y - (len(self._drawn[2]) + 2)
        if 0 <= y - 2 < len(owners):
            self._choose_gpu(owners[y - 2])
        elif 0 <= process_row < len(self._process_table.visible()):
            self._choose_process(self._process_table.top + process_row)

    def move(self, step: int) -> None:
        entries, cursor, table = self.processes.entries, self.processes.cursor, self._process_table
        if entries:
            start = table.top - (step > 0) if cursor is None else cursor
            self._choose_process(moved(start, step, table.rows - 1, len(entries) - 1))

    def _choose_process(self, row: int) -> None:
        self.processes.cursor = row
        self._gpu_key = gpu_key(self.processes.entries[row].gpu)

    def _choose_gpu(self, key: str) -> None:
        self._gpu_key, self.processes.cursor = key, None

    def step_gpu(self, step: int) -> None:
        order = [gpu_key(gpu) for gpu in self.node.snapshot.gpus]
        if self.gpu:
            self._choose_gpu(order[(order.index(gpu_key(self.gpu)) + step) % len(order)])

    def select_gpu(self, number: int) -> None:
        if gpu := next((gpu for gpu in self.node.snapshot.gpus if gpu.index == number), None):
            self._choose_gpu(gpu_key(gpu))

    def step_span(self, step: int) -> None:
        self.span_s = SPANS_S[moved(SPANS_S.index(int(self.window.span_s)), step, 0, len(SPANS_S) - 1)]
        self.app.say(f"Charts show the last {format_time(self.span_s)}.")

    def find(self) -> None:
        self.processes.search.typing = True

    def next_sort(self) -> None:
        self._process_table.next_order()
        self._list_processes(again=True)

    def reverse_sort(self) -> None:
        self.processes.reversed ^= True
        self._list_processes(again=True)

    def toggle_user(self) -> None:
        self.processes.only_user = self.user if self.processes.only_user is None else None
        self._list_processes(again=True)

    def scroll_commands(self, direction: int) -> None:
        self._process_table.scroll_commands(direction)

    def tag(self) -> None:
        self.processes.toggle_tag()

    def toggle_pause(self) -> None:
        self._paused = None if self._paused else self.live.frozen()

    def clear(self) -> None:
        processes = self.processes
        if self.app.message(80):
            self.app.say("")
        elif processes.search.query or processes.tagged or processes.selected:
            processes.search.query, processes.tagged, processes.cursor = "", {}, None
            self._list_processes(again=True)
        else:
            self.close()

    # ---- Other views ----

    def show_help(self) -> None:
        self.app.open_view(Help(self, self.heading, DASHBOARD_COLUMNS))

    def show_events(self) -> None:
        self.app.open_view(self.events_page(self))

    def show_gpu(self) -> None:
        self.app.open_view(self.gpu_page(self))

    def show_process(self) -> None:
        if chosen := self.processes.selected:
            self.app.open_view(self.process_page(self, chosen))
        else:
            self.app.say("Select a process first, with the up and down keys. g shows the GPU's details.")

    def signal(self, process: Process | None = None) -> None:
        """Only a live dashboard can."""
        self.app.say(self.why_read_only, theme.WARNING)


def _reason(gpu: Gpu, now: float, width: int, note: str) -> Line:
    state = f"{gpu.state} {state_age(gpu, now)}".strip()
    title = [(f"GPU {gpu.index}  ", theme.STRONG), (state, theme.state_pen(gpu.state))]
    if gpu.reason:
        room = width - len(note) - len(state) - (20 if note else 14)
        title.append((f": {clip(gpu.reason, max(room, 1))}", theme.PLAIN))
    return rule(title, width, [(note, theme.WARNING)] if note else None)
