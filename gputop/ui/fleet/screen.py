"""Every node on one screen, problems first."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from textual.app import ComposeResult

from gputop.model import Snapshot
from gputop.sources import FleetSource
from gputop.ui import keys, theme
from gputop.ui.app import Sampled
from gputop.ui.fleet import columns
from gputop.ui.fleet.banner import banner
from gputop.ui.fleet.node_dashboard import NodeDashboard
from gputop.ui.fleet.overview import FleetOverview, OverviewBuilder, Row
from gputop.ui.fleet.table import FleetTable, NodeSummary
from gputop.ui.lines import Line
from gputop.ui.node import Node
from gputop.ui.screens.page import Page
from gputop.ui.shown_host import login_name
from gputop.ui.widgets.columns import Column
from gputop.ui.widgets.prompt import Prompt

_MOST_CHARTED = 128  # a day's history of a node takes under half a MiB


class FleetScreen(Page):
    """The page of a fleet. `batches` are the source's rounds, with their states filled in."""

    BINDINGS = keys.bindings(*keys.MOVES, keys.OPEN_NODE, keys.FIND, keys.CLEAR, keys.SETTINGS, keys.HELP)
    VERTICAL_BREAKPOINTS = [(0, "-tiny"), (16, "-roomy")]  # noqa: RUF012
    DEFAULT_CSS = "FleetScreen.-tiny NodeSummary { display: none; }"

    def __init__(
        self, source: FleetSource, batches: Iterable[list[Snapshot]], *, only_user: str | None = None
    ) -> None:
        super().__init__()
        self.standing_problem: Callable[[], str | None] = lambda: None  # besides the source's own
        self._source, self._batches, self._only_user = source, batches, only_user
        self._user = login_name()
        self._builder = OverviewBuilder(source.expected_hosts, only_user)
        self._problem: str | None = None
        self._charted: dict[str, Node] = {}
        self._table = FleetTable(self._builder.add((), time.monotonic()))
        self._search = Prompt("Find:", changed=self._find)

    def heading(self, width: int) -> Sequence[Line]:
        return banner(self._table.overview, self._problems(), width)[: 1 + self.app.size.height // 3]

    def body(self) -> ComposeResult:
        yield from (self._table, NodeSummary(self._table), self._search)

    def standing_fact(self, width: int) -> Line | None:
        if self._table.sought and not self._search.display:
            return [(" Find: ", theme.ACCENT), (self._table.sought, theme.PLAIN)]
        return None

    def help_columns(self) -> dict[str, Sequence[Column[Any]]]:
        return {"Columns": columns.FLEET_COLUMNS}

    def _problems(self) -> str:
        return " ".join(filter(None, (self._problem, self.standing_problem())))

    # ---- Snapshots ----

    def on_mount(self) -> None:
        self.app.follow(self._overviews(), self)

    def _overviews(self) -> Iterator[tuple[list[Snapshot], FleetOverview, str | None]]:
        for batch in self._batches:
            yield batch, self._builder.add(batch, time.monotonic()), self._source.problem

    def on_sampled(self, message: Sampled) -> None:
        batch, overview, self._problem = message.item
        for snapshot in batch:
            has_room = len(self._charted) < _MOST_CHARTED and not self._source.keeps_past
            if has_room and snapshot.host not in self._charted:
                self._charted[snapshot.host] = Node()
            if node := self._charted.get(snapshot.host):
                node.add(snapshot)
            self.app.notifier.watch(snapshot, self._user, name_host=True)
        for row in overview.rows:
            if row.absence and (node := self._charted.get(row.snapshot.host)):
                node.snapshot = row.snapshot  # it may have gone stale without a word from the source
        self._table.list_nodes(overview, self._table.sought)
        self.app.redraw()

    # ---- Keys ----

    def action_move(self, step: int) -> None:
        self._table.move(step)
        self.redraw()

    def action_page(self, direction: int) -> None:
        self.action_move(direction * max(self._table.size.height - 2, 1))

    async def action_find(self) -> None:
        await self._search.ask(self._table.sought)
        self.app.say("")

    def _find(self, query: str) -> None:
        self._table.list_nodes(self._table.overview, query)
        self.redraw()

    def on_input_submitted(self) -> None:
        self.redraw()

    def action_clear(self) -> None:
        """Clears the search, or else goes back to the top row."""
        if not self._table.sought:
            self._table.chosen = None
        self.app.clear_notifications()
        self.app.say("")
        self._find("")

    def action_show_node(self) -> None:
        if (row := self._table.selected) is None:
            return
        self._table.move(0)
        dashboard = NodeDashboard(
            self._node(row), self._source, self.app.config_file, self._table.sought, self._only_user
        )
        dashboard.host.standing_problem = self._problems
        self.app.push_screen(dashboard)

    def _node(self, row: Row) -> Node:
        """A node that is opened is charted from then on, if need be in place of the earliest."""
        host = row.snapshot.host
        if host not in self._charted:
            if len(self._charted) >= (1 if self._source.keeps_past else _MOST_CHARTED):
                del self._charted[next(iter(self._charted))]
            self._charted[host] = Node()
            self._charted[host].add(row.snapshot)
        return self._charted[host]
