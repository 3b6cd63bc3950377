"""The keys, columns and states, from the tables that define them."""

from collections.abc import Callable, Sequence
from typing import Any

from gputop.formatting.units import UNKNOWN
from gputop.model import STATE_MEANINGS
from gputop.ui import keys, theme
from gputop.ui.lines import Line, wrap
from gputop.ui.screens.page import Page, entry
from gputop.ui.view import View
from gputop.ui.widgets import gpu_table, process_table
from gputop.ui.widgets.columns import Column
from gputop.ui.widgets.footer import key_label

Sections = dict[str, Sequence[Column[Any]]]
DASHBOARD_COLUMNS: Sections = {
    "GPU columns": [column for _, column in gpu_table.COLUMNS],
    "Process columns": process_table.COLUMNS,
}


class Help(Page):
    bindings = (*keys.SCROLL, keys.BACK._replace(names=keys.press("escape", "?", "f1")), keys.QUIT)

    def __init__(self, subject: View, heading: Callable[[int], Line], columns: Sections) -> None:
        super().__init__()
        self._subject, self._heading, self._columns = subject, heading, columns

    def heading(self, width: int) -> Line:
        return self._heading(width)

    def title(self) -> Line:
        return [("Help", theme.STRONG)]

    def body(self, width: int, rows: int) -> list[Line]:
        lines: list[Line] = [[(" Keys", theme.STRONG)]]
        for key in (*filter(self._subject.allows, self._subject.bindings), *keys.ALWAYS):
            lines += entry(key_label(key, self.app.ascii_only), key.help, width, label_pen=theme.ACCENT)
        for section, columns in self._columns.items():
            lines += [[], [(f" {section}", theme.STRONG)]]
            for column in columns:
                if column.help:
                    lines += entry(column.heading, column.help, width, label_pen=theme.PLAIN)
        lines += [[], [(" States", theme.STRONG)]]
        for state, meaning in STATE_MEANINGS.items():
            lines += entry(state, meaning, width, label_pen=theme.state_pen(state).replace("reverse ", ""))
        unknown = f"{UNKNOWN} is unknown, never zero. A gap in a chart is time without a reading."
        return [*lines, [], *wrap(unknown, width, indent=" ")]
