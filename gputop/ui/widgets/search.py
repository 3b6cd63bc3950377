"""The search that `/` opens."""

from gputop.ui import theme
from gputop.ui.lines import Line
from gputop.ui.view import edited


class Search:
    def __init__(self) -> None:
        self.query = ""
        self.typing = False

    def take(self, name: str) -> bool:
        """Whether the key was for the search. Enter keeps the query, and Esc drops it."""
        if not self.typing:
            return False
        if name in ("enter", "escape"):
            self.query, self.typing = self.query if name == "enter" else "", False
            return True
        query = edited(self.query, name)
        if query is not None:
            self.query = query
        return query is not None

    def line(self) -> Line:
        return [(" Find: ", theme.ACCENT), (self.query, theme.PLAIN), (" " * self.typing, theme.SELECTED)]
