"""A box over the view beneath, and the question that may need a typed yes."""

from abc import abstractmethod

from gputop.ui import keys, theme
from gputop.ui.lines import Line, clip, crop, text_width
from gputop.ui.view import View, edited
from gputop.ui.widgets.footer import footer

_WIDEST = 76
_FRAME = "cyan"


class Dialog(View):
    is_question = True

    @abstractmethod
    def title(self) -> str:
        """What is being asked about."""

    @abstractmethod
    def body(self, width: int, rows: int) -> list[Line]:
        """If there are more lines than `rows`, the last ones are shown."""

    def draw(self, width: int, height: int) -> list[Line]:
        beneath = self.app.views[self.app.views.index(self) - 1].draw(width, height)
        lines = [*(beneath + [[]] * height)[: max(height - 1, 0)], []]  # its footer's keys do not work now
        outer = max(min(width, _WIDEST), 8)
        box = self._box(outer - 4, max(height - 4, 1))
        left, top = max(width - outer, 0) // 2, max(height - len(box), 0) * 2 // 3
        for y, row in enumerate(box[: len(lines) - top], top):
            margin = [(" " * left, theme.PLAIN)] if left < 4 else crop(lines[y], 0, left)
            lines[y] = margin + row + ([] if left < 4 else crop(lines[y], left + outer, width))
        return lines

    def _box(self, inner: int, rows: int) -> list[Line]:
        title = clip(self.title(), inner - 1)
        content = [*self.body(inner, rows)[-rows:], [], crop(footer(self, inner + 1), 1, inner + 1)]
        return [
            [
                ("╭─ ", _FRAME),
                (title, theme.STRONG),
                (" " + "─" * (inner - 1 - text_width(title)) + "╮", _FRAME),
            ],
            *([("│ ", _FRAME), *crop(line, 0, inner), (" │", _FRAME)] for line in content),
            [("╰" + "─" * (inner + 2) + "╯", _FRAME)],
        ]


class Question(Dialog):
    """Enter agrees. Where it `needs_yes`, only after one of `yeses` is typed."""

    bindings: tuple[keys.Key, ...] = keys.QUESTION
    demand = "This affects another user. Type yes: "
    yeses: tuple[str, ...] = ("yes",)
    _answer = ""

    @abstractmethod
    def agreed(self) -> None:
        """Called once the question has closed."""

    def needs_yes(self) -> bool:
        return False

    def prompt(self) -> list[Line]:
        if not self.needs_yes():
            return []
        return [[], [(self.demand, theme.WARNING), (self._answer, theme.STRONG), (" ", theme.SELECTED)]]

    def typed(self, name: str) -> bool:
        answer = edited(self._answer, name) if self.needs_yes() else None
        if answer is not None:
            self._answer = answer
        return answer is not None

    def confirm(self) -> None:
        if self.needs_yes() and self._answer.strip().lower() not in self.yeses:
            self._answer = ""
        else:
            self.close()
            self.agreed()
