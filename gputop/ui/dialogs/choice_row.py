"""A row of the clock dialog that offers a few named values, beside a field for any other."""

from collections.abc import Callable, Mapping

from textual.app import ComposeResult
from textual.containers import HorizontalGroup
from textual.widgets import Label

from gputop.ui import theme
from gputop.ui.dialogs.knobs import ValueField
from gputop.ui.lines import Line
from gputop.ui.widgets.panel import TextPanel

Choices = Mapping[str, str]  # the text of a field, by the name that is shown


def choice_line(choices: Choices, value: str, chosen: str | None) -> Line:
    """The names in a row, with that of `value` in brackets. Of two that have it, `chosen` wins."""
    marked = name_of_value(choices, value, chosen)
    return [(f"[{name}]", theme.ACCENT) if name == marked else (f" {name} ", theme.PLAIN) for name in choices]


def name_of_value(choices: Choices, value: str, chosen: str | None) -> str | None:
    names = [name for name, text in choices.items() if text == value]
    return chosen if chosen in names else next(iter(names), None)


def next_choice(choices: Choices, current: str | None, by: int) -> str:
    """The name after `current`, or before it if `by` is negative, going round."""
    names = list(choices)
    return names[(names.index(current) + (1 if by > 0 else -1)) % len(names)] if current else names[0]


class ChoiceRow(HorizontalGroup):
    """A label, the `choices`, and a field that takes `characters`."""

    DEFAULT_CSS = """
    ChoiceRow {
        .name { width: 13; }
        &:focus-within .name { color: $pen-accent; text-style: bold; }
        TextPanel { width: 1fr; }
        ValueField { width: 17; }
    }
    """

    def __init__(self, label: str, choices: Callable[[], Choices], characters: str, value: str) -> None:
        super().__init__()
        self.field = ValueField(characters, value, longest=200)
        self._label, self._choices = label, choices
        self._chosen: str | None = None
        self._names = TextPanel(lambda _: [choice_line(choices(), self.field.value, self._chosen)])

    def compose(self) -> ComposeResult:
        yield from (Label(self._label, classes="name"), self._names, self.field)

    @property
    def current(self) -> str | None:
        """The name of the value in the field, if it has one."""
        return name_of_value(self._choices(), self.field.value, self._chosen)

    def choose(self, name: str) -> None:
        self._chosen, self.field.value = name, self._choices()[name]
        self.field.select_all()  # so that typing replaces it

    def step(self, by: int) -> None:
        self.choose(next_choice(self._choices(), self.current, by))

    def redraw(self) -> None:
        self._names.redraw()
