"""The main screen: one host's GPUs, charts and processes."""

from collections.abc import Sequence
from typing import Any

from textual.app import ComposeResult

from gputop import states
from gputop.analysis.diagnosis import diagnose
from gputop.analysis.jobs import jobs, title
from gputop.model import Gpu
from gputop.ui import keys, theme
from gputop.ui.lines import Line, clip
from gputop.ui.process_list import processes_of
from gputop.ui.screens.host_page import HostPage
from gputop.ui.shown_host import ShownHost
from gputop.ui.widgets.columns import Column
from gputop.ui.widgets.gpu_columns import GPU_COLUMNS
from gputop.ui.widgets.gpu_table import GpuTable
from gputop.ui.widgets.middle import VIEWS, Middle
from gputop.ui.widgets.process_columns import PROCESS_COLUMNS
from gputop.ui.widgets.process_table import ProcessTable
from gputop.ui.widgets.prompt import Prompt

_OTHER_ROWS = 3  # the header, a message and the footer
_TABLE_FRAME = 3  # two borders and the headings
_LEAST_PROCESS_ROWS = 7
_LEAST_CHART_HEIGHT, _TALLEST_CHART_SHARE = 7, 0.36


def _odd_rank_in_a_stall(gpus: Sequence[Gpu]) -> str | None:
    """The rank that the others wait for is on no stalled GPU, so no other line points to it."""
    if not any(gpu.state == states.STALLED for gpu in gpus):
        return None
    for job in jobs(gpus):
        stalled = next((gpu for gpu, _ in job.placements if gpu.state == states.STALLED), None)
        if stalled and ((found := diagnose(job, gpus)).odd or found.gone_ranks):
            return f"GPU {stalled.index} stalled: {found.text} ({title(job.first)})"
    return None


class Dashboard(HostPage):
    """The page with one host's GPUs, charts and processes. A subclass says where snapshots come from."""

    BINDINGS = keys.bindings(
        *keys.CHOOSE_GPU,
        *(keys.DETAILS, keys.GPU_DETAILS, keys.EVENTS, *keys.LOCKS, keys.TAG, keys.SIGNAL, keys.FIND),
        *(keys.JOBS, keys.WHY, *keys.LISTING, keys.VIEW, *keys.SPAN, keys.PAUSE, keys.CLEAR, keys.SETTINGS),
    )
    DEFAULT_CSS = """
    Dashboard.-narrow .if-wide { display: none; }
    Dashboard.-cramped GpuTable { border-top: none; }
    Dashboard.-cramped ProcessTable { border-bottom: none; }
    Dashboard.-cramped GpuTable, Dashboard.-cramped ProcessTable { border-left: none; border-right: none; }
    """

    def __init__(self, host: ShownHost) -> None:
        super().__init__(host)
        self._gpus, self._middle, self._table = GpuTable(host), Middle(host), ProcessTable(host)
        self._search = Prompt("Find:", changed=self._find)
        self._heights: tuple[int, int, bool] | None = None

    def body(self) -> ComposeResult:
        self._share_height()
        yield from (self._gpus, self._middle, self._table, self._search)

    def help_columns(self) -> dict[str, Sequence[Column[Any]]]:
        return {"GPU columns": GPU_COLUMNS, "Process columns": PROCESS_COLUMNS}

    def redraw(self) -> None:
        self.host.list_processes()
        self._middle.follow_setting()
        self._share_height()
        super().redraw()

    def on_resize(self) -> None:
        self._share_height()

    def _share_height(self) -> None:
        """The GPUs come first, then the processes, and the charts get what is left, up to a share."""
        height, host = self.app.size.height, self.host
        rows = height - _OTHER_ROWS - self.app.bar_rows - 2 * _TABLE_FRAME
        listed = max(host.processes.total, len(host.processes.entries))
        wanted = (listed // 4 + 1) * 4  # in steps, so that the charts do not jump
        least = min(wanted, _LEAST_PROCESS_ROWS)
        cramped = self._gpus.rows_wanted() + least > rows
        rows += 2 * cramped
        gpus = min(self._gpus.rows_wanted(), max(rows - least, rows // 2, 1))
        charts = max(min(rows - gpus - wanted, int(_TALLEST_CHART_SHARE * height)), _LEAST_CHART_HEIGHT + 1)
        charts = min(charts, rows - gpus - least)
        if charts < _LEAST_CHART_HEIGHT or host.config.view == "none" or host.gpu is None:
            charts = 0
        if self._heights != (gpus, charts, cramped):
            self._heights = (gpus, charts, cramped)
            self.set_class(cramped, "-cramped")
            self._gpus.styles.height = gpus + _TABLE_FRAME - cramped
            self._middle.styles.height, self._middle.display = charts, bool(charts)

    def standing_fact(self, width: int) -> Line | None:
        """The most pressing one."""
        host, snapshot, selected = self.host, self.host.snapshot, self.host.gpu
        if problem := (snapshot.gpus and snapshot.error) or host.standing_problem():
            return [(" " + clip(problem, width - 1), theme.ALARM)]
        for gpu in (selected, *snapshot.gpus):
            if gpu and gpu.lock:
                text = f"GPU {gpu.index} {host.lock_sentence(gpu)}"
                return [(" " + clip(text, width - 1), theme.WARNING if gpu.lock.problem else theme.LOCKED)]
        others = [gpu for gpu in snapshot.gpus if gpu is not selected and not gpu.error]
        worst = max(others, key=lambda gpu: states.named(gpu.state).severity, default=None)
        worst = worst if worst and states.named(worst.state).is_problem else None
        problem = f"GPU {worst.index} {worst.state}: {worst.reason}" if worst else None
        if worst is None or worst.state == states.STALLED:
            problem = _odd_rank_in_a_stall(snapshot.gpus) or problem
        return [(" " + clip(problem, width - 1), "red")] if problem else None

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "toggle_user" or bool(self.host.user or self.host.processes.only_user)

    # ---- The list of processes ----

    def action_move(self, step: int) -> None:
        self._table.move(step)
        self.redraw()

    def action_page(self, direction: int) -> None:
        self.action_move(direction * max(self._table.rows - 1, 1))

    async def action_find(self) -> None:
        self.app.say("")
        await self._search.ask(self.host.processes.query)

    def _find(self, query: str) -> None:
        self.host.processes.query = query
        self.redraw()

    def action_next_sort(self) -> None:
        names = self._table.sortable()
        self.app.choose(sort=names[(names.index(self.app.config.sort) + 1) % len(names)], sort_reversed=False)

    def action_reverse_sort(self) -> None:
        self.app.choose(sort_reversed=not self.app.config.sort_reversed)

    def action_show_sort_menu(self) -> None:
        from gputop.ui.dialogs.sort_menu import SortMenu

        self.app.push_screen(SortMenu(self._table.sortable()))

    def action_toggle_user(self) -> None:
        processes = self.host.processes
        processes.only_user = self.host.user if processes.only_user is None else None
        self.redraw()

    def action_toggle_tree(self) -> None:
        self.host.processes.tree ^= True
        self.redraw()

    def action_toggle_gpu_filter(self) -> None:
        self.host.only_selected_gpu ^= True
        self.redraw()

    def action_scroll_commands(self, direction: int) -> None:
        self._table.scroll_commands(direction)
        self.redraw()

    def action_clear(self) -> None:
        processes = self.host.processes
        if self.app.message:
            self.app.say("")
        elif processes.query or processes.tagged or processes.selected:
            processes.query, processes.tagged, processes.cursor = "", {}, None
            self.redraw()
        else:
            self.app.clear_notifications()

    # ---- The picture ----

    def action_next_view(self) -> None:
        names = list(VIEWS)
        self.app.choose(view=names[(names.index(self.app.config.view) + 1) % len(names)])
        if self.app.config.view != "none" and not self._middle.display:
            self.app.say("There is no room for charts here. g shows the selected GPU's.")

    def action_toggle_pause(self) -> None:
        self.host.paused = None if self.host.paused else self.host.live.frozen()
        self.redraw()

    # ---- Other pages. Each is imported when it is first opened, to keep the start quick ----

    def action_show_events(self) -> None:
        from gputop.ui.screens.events import EventsPage

        self.app.push_screen(EventsPage(self.host))

    def action_show_gpu(self) -> None:
        from gputop.ui.screens.gpu_details import GpuPage

        self.app.push_screen(GpuPage(self.host))

    def action_show_process(self) -> None:
        from gputop.ui.screens.process_details import ProcessPage

        if self.host.processes.toggle_fold():
            self.redraw()
        elif chosen := self.host.processes.selected:
            self.app.push_screen(ProcessPage(self.host, chosen))
        else:
            self.app.say("Select a process first, with the up and down keys. g shows the GPU's details.")

    def action_show_why(self) -> None:
        from gputop.ui.screens.why import WhyPage, job_in_question

        host = self.host
        if job := job_in_question(host):
            self.app.push_screen(WhyPage(host, job))
        else:
            where = f" on GPU {host.gpu.index}" if host.gpu and host.has_chosen_gpu else ""
            self.app.say(f"No job is listed{where}. To look inside any process, run: gputop why PID")

    # ---- Changes ----

    def action_toggle_lock(self) -> None:
        if self.may_change() and self.host.locking and self.host.gpu:
            self.host.locking.toggle(self.host.gpu)

    def action_step_lock(self, step: int) -> None:
        if self.may_change() and self.host.locking and self.host.gpu:
            self.host.locking.step(self.host.gpu, step)

    def action_show_clocks(self) -> None:
        from gputop.ui.dialogs.clocks import ClockDialog

        if self.may_change() and self.host.locking and self.host.gpu:
            selected = self.host.processes.selected
            self.app.push_screen(ClockDialog(self.host.locking, self.host.gpu, selected and selected.process))

    def action_tag(self) -> None:
        if self.may_change():
            self.host.processes.toggle_tag()
            self.redraw()

    def action_signal(self) -> None:
        processes = self.host.processes
        selected = processes_of(processes.selected) if processes.selected else []
        self.ask_to_signal(list(processes.tagged.values()) or selected)
