"""The help: keys, columns and states, from their declarations."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Sequence

from textual.app import ComposeResult

from gputop import states
from gputop.formatting.units import UNKNOWN
from gputop.ui import keys, theme
from gputop.ui.lines import Line, entry, side_by_side
from gputop.ui.screens.page import Page, Scroller
from gputop.ui.widgets.panel import TextPanel

_Entry = tuple[str, str, str]  # a label, its pen and its text
_Block = tuple[str, Sequence[_Entry]]  # a heading, or none, and entries that stay together
_LEAST_COLUMN_WIDTH, _GUTTER = 54, 2


class HelpPage(Page):
    """The page that explains `subject`, the page that it was opened from."""

    BINDINGS = keys.bindings(*keys.MOVES, keys.BACK, keys.closing(keys.HELP))

    def __init__(self, subject: Page) -> None:
        super().__init__()
        self._subject = subject
        self._offered = keys.offered(subject)

    def heading(self, width: int) -> Sequence[Line]:
        return self._subject.heading(width)[:1]

    def body(self) -> ComposeResult:
        sections = {"Help: keys": self._keys(), "States": _states()}
        for title, columns in self._subject.help_columns().items():
            sections[title] = [("", [(column.heading, theme.STRONG, column.help)]) for column in columns]
        with Scroller():
            for title, blocks in sections.items():
                text = functools.lru_cache(maxsize=2)(functools.partial(_in_columns, blocks))
                yield TextPanel(text, title, classes="padded")

    def _keys(self) -> list[_Block]:
        """By topic. Keys that have the same help share a row."""
        topics: dict[str, dict[str, list[str]]] = {topic: defaultdict(list) for topic in keys.TOPICS}
        for key, _, pressed in self._offered:
            topics[keys.topic(key)][key.help] += [keys.label(name, self.app.ascii_only) for name in pressed]
        return [
            (topic, [(_listed(labels), theme.ACCENT, help) for help, labels in rows.items()])
            for topic, rows in topics.items()
            if rows
        ]


def _listed(labels: Sequence[str]) -> str:
    return f"{labels[0]}-{labels[-1]}" if len(labels) > 4 else " ".join(labels)


def _states() -> list[_Block]:
    entries = [
        (name, state.style.replace("reverse ", ""), state.meaning) for name, state in states.STATES.items()
    ]
    entries.append((UNKNOWN, theme.FAINT, "Unknown, never zero. A gap in a chart is time without a reading"))
    return [("", [one]) for one in entries]


def _in_columns(blocks: Sequence[_Block], width: int) -> list[Line]:
    """The blocks in order, down as many columns as fit, with the breaks that leave them shortest."""
    count = max(min((width + _GUTTER) // (_LEAST_COLUMN_WIDTH + _GUTTER), len(blocks), 3), 1)
    each = (width + _GUTTER) // count - _GUTTER
    label_width = max(len(label) for _, entries in blocks for label, _, _ in entries) + 1
    drawn = [_block_lines(block, each, label_width) for block in blocks]

    def split_at(breaks: tuple[int, ...]) -> list[list[Line]]:
        parts = (drawn[start:stop] for start, stop in itertools.pairwise([0, *breaks, len(drawn)]))
        return [[line for block in part for line in block] for part in parts]

    choices = map(split_at, itertools.combinations(range(1, len(drawn)), count - 1))
    columns = min(choices, key=lambda columns: max(map(len, columns)))
    return side_by_side([column if column[0] else column[1:] for column in columns], each, _GUTTER)


def _block_lines(block: _Block, width: int, label_width: int) -> list[Line]:
    heading, entries = block
    lines: list[Line] = [[], [(heading, theme.STRONG)]] if heading else []
    for label, pen, text in entries:
        lines += entry(label, text, width, label_pen=pen, label_width=label_width)
    return lines
