"""The table of nodes, and the panel that says more about the selected one."""

from collections.abc import Sequence

from textual import events

from gputop.formatting.units import format_time
from gputop.ui import theme
from gputop.ui.fleet.columns import NodeRow, layout, legend, node_line, troubles, work
from gputop.ui.fleet.overview import FleetOverview, Row
from gputop.ui.lines import Line, clip, wrap
from gputop.ui.widgets.columns import Column, headings
from gputop.ui.widgets.panel import Panel, scrolled


class FleetTable(Panel):
    """The table with a row for each node that the search finds, and a cursor."""

    DEFAULT_CSS = "FleetTable { height: 1fr; border: round $pen-frame; padding-right: 1; }"

    def __init__(self, overview: FleetOverview) -> None:
        super().__init__()
        self.chosen: str | None = None  # until a node is chosen, the cursor stays at the top
        self._top = 0
        self._columns: list[Column[NodeRow]] = []
        self._formatted: dict[NodeRow, Line] = {}  # the rows of the last frame
        self.list_nodes(overview, "")

    def list_nodes(self, overview: FleetOverview, sought: str) -> None:
        self.overview, self.sought = overview, sought
        self._words = tuple(sought.casefold().split())
        self._rows: Sequence[Row] = overview.find(self._words)
        self._cursor = next((n for n, row in enumerate(self._rows) if row.snapshot.host == self.chosen), 0)

    @property
    def selected(self) -> Row | None:
        return self._rows[self._cursor] if self._rows else None

    def move(self, step: int) -> None:
        if self._rows:
            self._cursor = max(0, min(self._cursor + step, len(self._rows) - 1))
            self.chosen = self._rows[self._cursor].snapshot.host

    def draw(self, width: int, height: int) -> list[Line]:
        overview, rows = self.overview, max(height - 1, 1)
        place = f"{self._cursor + 1:,} of {len(self._rows):,}" + (" found" if self._words else "")
        self.set_titles([("Nodes", theme.ACCENT)], legend(), [(place, theme.FAINT)] if self._rows else None)
        self._top = scrolled(self._top, self._cursor, rows, len(self._rows))
        columns = layout(overview.longest_name, overview.most_gpus, width)
        known = self._formatted if columns is self._columns else {}
        self._columns, self._formatted = columns, {}
        for row in self._rows[self._top : self._top + rows]:
            down_for = "" if row.down_since is None else format_time(overview.now - row.down_since)
            odd = tuple(overview.odd.get(row.snapshot.host, ()))
            shown = NodeRow(row, row is self.selected, odd, self._words, down_for)
            self._formatted[shown] = known.get(shown) or node_line(shown, columns, width)
        why = "No node matches." if overview.rows else "Waiting for the first figures…"
        return [headings(columns), *(self._formatted.values() or [[(f"  {why}", theme.WARNING)]])]

    def on_mouse_down(self, event: events.MouseDown) -> None:
        if (at := event.get_content_offset(self)) and 0 < at.y <= len(self._formatted):
            self.move(self._top + at.y - 1 - self._cursor)
            self.app.redraw()

    async def on_click(self, event: events.Click) -> None:
        if event.chain == 2:
            await self.run_action("screen.show_node")


class NodeSummary(Panel):
    """The selected node, in more words than its row has room for."""

    DEFAULT_CSS = "NodeSummary { height: 4; border: round $pen-frame; padding: 0 1; }"

    def __init__(self, table: FleetTable) -> None:
        super().__init__()
        self._table = table

    def draw(self, width: int, height: int) -> list[Line]:
        row = self._table.selected
        self.set_titles([(row.snapshot.host if row else "No node", theme.ACCENT)])
        texts = (
            [(text, pen) for text, pen in [*troubles(row), (work(row), theme.PLAIN)] if text] if row else []
        )
        if len(texts) == 1:
            text, pen = texts[0]
            return wrap(text[: 3 * width], width, pen)
        return [[(clip(text, width), pen)] for text, pen in texts]
