"""A screen of text that scrolls, between a title and the footer."""

from abc import abstractmethod
from collections.abc import Sequence

from gputop.ui import keys, theme
from gputop.ui.lines import Line, rule, wrap
from gputop.ui.view import View, moved
from gputop.ui.widgets.footer import footer

_LABEL_WIDTH = 18


class Page(View):
    bindings: tuple[keys.Key, ...] = keys.PAGE_KEYS

    def __init__(self) -> None:
        self._top = 0
        self._rows = 1

    @abstractmethod
    def heading(self, width: int) -> Line:
        """The top line."""

    @abstractmethod
    def title(self) -> Line:
        """What this page is about."""

    @abstractmethod
    def body(self, width: int, rows: int) -> Sequence[Line]:
        """All of the text. `rows` of it fit at once."""

    def draw(self, width: int, height: int) -> list[Line]:
        bottom = [*self.app.message(width), footer(self, width)]
        rows = self._rows = max(height - 2 - len(bottom), 0)
        body = self.body(width, rows)
        top = self._top = max(0, min(self._top, len(body) - rows))
        place = [(f"{top + 1}-{top + rows} of {len(body)}", theme.FAINT)] if len(body) > rows else None
        shown = list(body[top : top + rows])
        return [
            self.heading(width),
            rule(self.title(), width, place),
            *shown,
            *[[]] * (rows - len(shown)),
            *bottom,
        ]

    def move(self, step: int) -> None:
        self._top = moved(self._top, step, self._rows - 1, keys.FAR)


def entry(
    label: str, text: str, width: int, pen: str = theme.PLAIN, label_pen: str = theme.FAINT
) -> list[Line]:
    """A label, and text that wraps beside it."""
    lines = wrap(text, width - _LABEL_WIDTH - 2, pen) or [[]]
    return [[(f" {'' if n else label:<{_LABEL_WIDTH}} ", label_pen), *line] for n, line in enumerate(lines)]
