"""The menu of columns to sort the processes by."""

from collections.abc import Sequence

from textual.app import ComposeResult
from textual.widgets import OptionList
from textual.widgets.option_list import Option

from gputop.ui import theme
from gputop.ui.colours import content
from gputop.ui.dialogs.dialog import Box
from gputop.ui.widgets.process_columns import SORTABLE


class SortMenu(Box):
    """A list of the process table's columns. Choosing one sorts by it."""

    DEFAULT_CSS = """
    SortMenu > #box { width: 72; }
    SortMenu OptionList {
        max-height: 70vh; background: $background; text-wrap: nowrap; text-overflow: ellipsis;
    }
    """

    def __init__(self, names: Sequence[str]) -> None:
        super().__init__()
        self._names = names

    def fields(self) -> ComposeResult:
        self.set_title("Sort by")
        menu = OptionList(*map(_option, self._names), compact=True)
        menu.highlighted = self._names.index(self.app.config.sort)
        yield menu

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.action_close()
        self.app.choose(sort=event.option.id, sort_reversed=False)


def _option(name: str) -> Option:
    column = SORTABLE[name]
    line = [(f" {column.heading:<9}", theme.STRONG), (column.help.partition(". ")[0], theme.PLAIN)]
    return Option(content([line]), name)
