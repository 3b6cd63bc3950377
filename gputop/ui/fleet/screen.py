"""Every node on one screen, problems first."""

import time
from collections.abc import Callable, Iterable, Iterator

from gputop.model import Snapshot
from gputop.sources import FleetSource
from gputop.ui import keys, theme
from gputop.ui.fleet import table
from gputop.ui.fleet.banner import banner
from gputop.ui.fleet.node_dashboard import NodeDashboard
from gputop.ui.fleet.overview import Overview, Row, Survey
from gputop.ui.lines import Line, clip, rule, wrap
from gputop.ui.node import Node
from gputop.ui.screens.help import Help
from gputop.ui.view import View, moved, scrolled
from gputop.ui.widgets.footer import footer
from gputop.ui.widgets.search import Search

_MOST_CHARTED = 128  # a day's history of a node takes a quarter of a MiB
_DETAIL_ROWS = 2
_LEAST_HEIGHT_FOR_DETAILS = 14


class FleetScreen(View):
    """Shows `batches`, which are the source's rounds with their states filled in."""

    bindings = keys.FLEET

    def __init__(
        self, source: FleetSource, batches: Iterable[list[Snapshot]], *, only_user: str | None = None
    ) -> None:
        self.standing_problem: Callable[[], str | None] = lambda: None  # besides the source's own
        self._source, self._batches, self._only_user = source, batches, only_user
        self._survey = Survey(source.expected_hosts, only_user)
        self._overview = self._survey.add((), time.monotonic())
        self._problem: str | None = None
        self._charted: dict[str, Node] = {}
        self._table = table.FleetTable()
        self._rows = self._overview.rows  # those that the search finds
        self._search = Search()
        self._chosen: str | None = None  # until a node is chosen, the cursor stays at the top
        self._cursor = self._top = self._page = self._first_y = 0

    def _problems(self) -> str:
        return " ".join(filter(None, (self._problem, self.standing_problem())))

    # ---- Snapshots ----

    def opened(self) -> None:
        self.app.follow(self._surveyed(), lambda news: self._take(*news))

    def _surveyed(self) -> Iterator[tuple[list[Snapshot], Overview, str | None]]:
        for batch in self._batches:
            yield batch, self._survey.add(batch, time.monotonic()), self._source.problem

    def _take(self, batch: list[Snapshot], overview: Overview, problem: str | None) -> None:
        self._overview, self._problem = overview, problem
        for snapshot in batch:
            if (
                snapshot.host not in self._charted
                and len(self._charted) < _MOST_CHARTED
                and not self._source.keeps_past
            ):
                self._charted[snapshot.host] = Node()
            if node := self._charted.get(snapshot.host):
                node.add(snapshot)
        for row in overview.rows:
            if row.absence and (node := self._charted.get(row.snapshot.host)):
                node.snapshot = row.snapshot  # it may have gone stale without a word from the source
        self._filter()

    def _filter(self) -> None:
        self._rows = self._overview.find(self._words)
        self._cursor = next((n for n, row in enumerate(self._rows) if row.snapshot.host == self._chosen), 0)

    @property
    def _words(self) -> tuple[str, ...]:
        return tuple(self._search.query.casefold().split())

    @property
    def _selected(self) -> Row | None:
        return self._rows[self._cursor] if self._rows else None

    # ---- Drawing ----

    def draw(self, width: int, height: int) -> list[Line]:
        top = banner(self._overview, self._problems(), width)[: 1 + height // 3]
        bottom = [*self._details(width) * (height >= _LEAST_HEIGHT_FOR_DETAILS), *self._notice(width)]
        bottom.append(footer(self, width))
        self._first_y = len(top) + 1
        page = self._page = max(height - self._first_y - len(bottom), 1)
        self._top = scrolled(self._top, self._cursor, page, len(self._rows))
        visible = self._rows[self._top : self._top + page]
        lines = self._table.lines(self._overview, visible, self._selected, self._words, width)
        if not visible:
            why = "No node matches." if self._overview.rows else "Waiting for the first figures…"
            lines.append([(f"  {why}", theme.WARNING)])
        return top + (lines + [[]] * page)[: page + 1] + bottom

    def _details(self, width: int) -> list[Line]:
        """The selected node, in more words than its row has room for."""
        row, lines = self._selected, []
        title = [(row.snapshot.host if row else "No node", theme.STRONG)]
        if row:
            texts = [*table.troubles(row), (table.work(row), theme.PLAIN)]
            if len(texts := [(text, pen) for text, pen in texts if text]) == 1:
                lines = wrap(texts[0][0][: 3 * width], width - 1, texts[0][1], " ")
            else:
                lines = [[(" " + clip(text, width - 1), pen)] for text, pen in texts]
        place = f"{self._cursor + 1:,} of {len(self._rows):,}" + " found" * bool(self._words)
        return [
            rule(title, width, [(place, theme.FAINT)] if row else None),
            *(lines + [[]] * _DETAIL_ROWS)[:_DETAIL_ROWS],
        ]

    def _notice(self, width: int) -> list[Line]:
        if self._search.typing:
            return [self._search.line()]
        return self.app.message(width) or [self._search.line() if self._search.query else table.legend()]

    # ---- Input ----

    def typed(self, name: str) -> bool:
        if taken := self._search.take(name):
            self._filter()
        return taken

    def clicked(self, x: int, y: int) -> None:
        if 0 <= y - self._first_y < min(self._page, len(self._rows) - self._top):
            self._choose(self._top + y - self._first_y)

    def move(self, step: int) -> None:
        if self._rows:
            self._choose(moved(self._cursor, step, self._page - 1, len(self._rows) - 1))

    def _choose(self, position: int) -> None:
        self._cursor, self._chosen = position, self._rows[position].snapshot.host

    def find(self) -> None:
        self._search.typing = True

    def clear(self) -> None:
        self.app.say("")
        self._search.query, self._chosen = "", self._chosen if self._search.query else None
        self._filter()

    def show_help(self) -> None:
        self.app.open_view(
            Help(self, lambda width: banner(self._overview, "", width)[0], {"Columns": table.COLUMNS})
        )

    def show_node(self) -> None:
        if (row := self._selected) is None:
            return
        self._choose(self._cursor)
        dashboard = NodeDashboard(self._node(row), self._source, self._search.query, self._only_user)
        dashboard.standing_problem = self._problems
        self.app.open_view(dashboard)

    def _node(self, row: Row) -> Node:
        """A node that is opened is charted from then on, if need be in place of the earliest."""
        host = row.snapshot.host
        if host not in self._charted:
            if len(self._charted) >= (1 if self._source.keeps_past else _MOST_CHARTED):
                del self._charted[next(iter(self._charted))]
            self._charted[host] = Node()
            self._charted[host].add(row.snapshot)
        return self._charted[host]
