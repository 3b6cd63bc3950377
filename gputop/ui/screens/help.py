"""The help: keys, columns and states, from their declarations."""

import functools
from collections.abc import Sequence

from textual.app import ComposeResult

from gputop import states
from gputop.formatting.units import UNKNOWN
from gputop.ui import keys, theme
from gputop.ui.lines import Line, entry
from gputop.ui.screens.page import Page, Scroller
from gputop.ui.widgets.panel import TextPanel

_Entries = Sequence[tuple[str, str, str]]  # a label, its pen and its text


class HelpPage(Page):
    """Explains `subject`, the page that it was opened from."""

    BINDINGS = keys.bindings(*keys.MOVES, keys.BACK, keys.closing(keys.HELP))

    def __init__(self, subject: Page) -> None:
        super().__init__()
        self._subject = subject
        self._offered = keys.offered(subject)

    def heading(self, width: int) -> Sequence[Line]:
        return self._subject.heading(width)[:1]

    def body(self) -> ComposeResult:
        sections = {"Help: keys": self._keys()}
        for title, columns in self._subject.help_columns().items():
            sections[title] = [(column.heading, theme.STRONG, column.help) for column in columns]
        sections["States"] = [
            *((name, theme.state_pen(name), state.meaning) for name, state in states.STATES.items()),
            (UNKNOWN, theme.FAINT, "Unknown, never zero. A gap in a chart is time without a reading"),
        ]
        with Scroller():
            for title, entries in sections.items():
                text = functools.lru_cache(maxsize=2)(functools.partial(_lines, entries))
                yield TextPanel(text, title, classes="padded")

    def _keys(self) -> list[tuple[str, str, str]]:
        labels: dict[str, list[str]] = {}
        for key, _, pressed in self._offered:
            labels.setdefault(key.help, []).extend(keys.label(name, self.app.ascii_only) for name in pressed)
        return [
            (f"{names[0]}-{names[-1]}" if len(names) > 4 else " ".join(names), theme.ACCENT, help)
            for help, names in labels.items()
        ]


def _lines(entries: _Entries, width: int) -> list[Line]:
    return [
        line
        for label, pen, text in entries
        for line in entry(label, text, width, label_pen=pen.replace("reverse ", ""))
    ]
