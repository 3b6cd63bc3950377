"""A box over the page, and the question that may need a typed yes."""

import math
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from textual import events
from textual.app import ComposeResult
from textual.containers import HorizontalGroup, VerticalGroup
from textual.content import Content
from textual.screen import ModalScreen
from textual.widgets import Label, Static

from gputop.model import Process
from gputop.ui import keys, theme
from gputop.ui.colours import content
from gputop.ui.lines import Line
from gputop.ui.process_list import fitted_name, name_of
from gputop.ui.widgets.footer import KeyFooter
from gputop.ui.widgets.prompt import text_field

if TYPE_CHECKING:
    from gputop.ui.app import GputopApp

_WIDEST = 76
_CANCELLING = ("escape", "ctrl+c", "f10")
_PAUSE_S = 0.25  # in the input, which ends a run of text


class Paragraphs(Static):
    """Lines of a dialog's text."""

    DEFAULT_CSS = "Paragraphs { text-wrap: nowrap; }"
    _shown: Sequence[Line] | None = None

    def show(self, lines: Sequence[Line]) -> None:
        if lines != self._shown:
            self._shown, self.display = lines, bool(lines)
            self.update(content(lines))


class Box(ModalScreen[None], inherit_bindings=False):
    """A modal screen with a title, `fields`, and its keys at the foot."""

    BINDINGS = keys.bindings(keys.CANCEL, keys.QUIT._replace(footer=""))
    DEFAULT_CSS = f"""
    Box {{ align: center middle; }}
    Box > #box {{
        width: {_WIDEST}; max-width: 100%; max-height: 100%; padding: 0 1; background: $background;
        border: round $pen-accent; border-title-color: $foreground; border-title-style: bold;
    }}
    Box Toast {{ display: none; }}  /* it would cover what the box asks */
    Box #foot {{ dock: bottom; }}
    Box KeyFooter.-compact {{ dock: none; margin-top: 1; padding: 0; }}
    Box > #page-footer {{ dock: bottom; height: 1; background: $background; }}
    Box.-tiny > #page-footer {{ display: none; }}
    """
    VERTICAL_BREAKPOINTS = [(0, "-tiny"), (16, "-roomy")]  # noqa: RUF012
    app: "GputopApp"

    def __init__(self) -> None:
        super().__init__()
        self._box = VerticalGroup(id="box")
        self._title = ""

    def fields(self) -> ComposeResult:
        raise NotImplementedError

    def foot(self) -> ComposeResult:
        """What stays in view however small the terminal is."""
        return ()

    def compose(self) -> ComposeResult:
        with self._box:
            yield from self.fields()
            yield VerticalGroup(*self.foot(), KeyFooter(), id="foot")
        yield Static(id="page-footer")  # hides it, since its keys do not work now

    def set_title(self, title: str) -> None:
        if title != self._title:
            self._title, self._box.border_title = title, Content(title)

    def action_close(self) -> None:
        if self.is_active:
            self.dismiss()


class Dialog(Box):
    """A box that can change something. It takes no key that was typed before it was drawn."""

    AUTO_FOCUS = ""
    BINDINGS = keys.bindings(keys.CONFIRM)

    def __init__(self) -> None:
        super().__init__()
        self.drawn_at = math.inf
        self.closed = False
        self._early_text_until = -math.inf

    @property
    def text_width(self) -> int:
        return max(min(self.app.size.width, _WIDEST) - 4, 4)

    @property
    def awaits_drawing(self) -> bool:
        return self.drawn_at == math.inf and bool(self._box.size)

    def note_drawn(self) -> None:
        """From any thread."""
        self.drawn_at = min(self.drawn_at, time.monotonic())

    def takes(self, event: events.Event) -> bool:
        """Text that began too early is dropped to its end: it may be a paste that came without marks."""
        if isinstance(event, events.Key) and event.key in _CANCELLING:
            return True
        continues_text = event.time <= self._early_text_until
        if event.time > self.drawn_at and not continues_text:
            return True
        if continues_text or (isinstance(event, events.Key) and event.is_printable):
            self._early_text_until = event.time + _PAUSE_S
            self.note_stray_text()
        return False

    def note_stray_text(self) -> None:
        """Called when text has come that the dialog did not ask for."""

    def redraw(self) -> None:
        """Brings the fields up to date. The app calls it after each snapshot."""
        raise NotImplementedError

    def on_mount(self) -> None:
        self.redraw()

    def on_resize(self) -> None:
        self.redraw()

    def on_screen_resume(self) -> None:
        if self.closed:  # while another lay over it
            self.action_close()

    def action_close(self) -> None:
        self.closed = True
        super().action_close()


class Question(Dialog):
    """Enter agrees. Where it `needs_yes`, only after one of `yeses` is typed.

    After any other text it takes a typed y, since that Enter may end a "no", or a line of a paste.
    """

    DEFAULT_CSS = """
    Question #answer { display: none; margin-top: 1; }
    Question #answer Label { color: $pen-yellow; text-style: bold; margin-right: 1; }
    Question #answer Input { width: 1fr; }
    """
    demand = "This affects another user. Type yes:"
    yeses: tuple[str, ...] = ("yes",)

    def __init__(self) -> None:
        super().__init__()
        self.answer = text_field()
        self._label = Label(self.demand)
        self._answer_row = HorizontalGroup(self._label, self.answer, id="answer")
        self._had_stray_text = False

    def foot(self) -> ComposeResult:
        yield self._answer_row

    def needs_yes(self) -> bool:
        return False

    def agreed(self) -> None:
        """Called once the question has closed."""
        raise NotImplementedError

    def redraw(self) -> None:
        demand = self.demand if self.needs_yes() else "Type y to go ahead:"
        if demand != self._label.content:
            self._label.update(demand)
        if (needed := self.needs_yes() or self._had_stray_text) != self._answer_row.display:
            self._answer_row.display = needed
            self.set_focus(self.answer if needed else None, scroll_visible=False)

    def note_stray_text(self) -> None:
        is_news, self._had_stray_text = not self._had_stray_text, True
        if is_news and self.is_mounted:
            self.redraw()

    def on_key(self, event: events.Key) -> None:
        if event.character and event.is_printable and event.key not in self.active_bindings:
            self.note_stray_text()
            self.answer.insert_text_at_cursor(event.character)

    def _is_answered(self) -> bool:
        answer = self.answer.value.strip().lower()
        return (
            answer in self.yeses if self.needs_yes() else answer in ("y", "yes") or not self._had_stray_text
        )

    def action_confirm(self) -> None:
        if not self._is_answered():
            self.answer.clear()
            self.redraw()
        elif not self.closed:
            self.action_close()
            self.agreed()


def process_line(process: Process, width: int, *, is_anothers: bool) -> Line:
    """A process's row in a question that affects it."""
    start = f"{process.pid:>7}  {process.user or 'unknown user'}  "
    name = fitted_name(name_of(process), max(width - len(start), 1))
    return [(start, theme.WARNING if is_anothers else theme.PLAIN), (name, theme.PLAIN)]
