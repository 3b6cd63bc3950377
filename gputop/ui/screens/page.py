"""What every page has: a header, a line for messages and a footer."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from textual import events
from textual.app import ComposeResult
from textual.containers import VerticalScroll
from textual.screen import Screen

from gputop.ui import keys
from gputop.ui.lines import Line, wrap
from gputop.ui.widgets.columns import Column
from gputop.ui.widgets.footer import KeyFooter
from gputop.ui.widgets.panel import Panel, TextPanel

if TYPE_CHECKING:
    from gputop.ui.app import GputopApp

_MESSAGE_ROWS = 4


class Scroller(VerticalScroll, can_focus=False):
    """The part of a page or dialog that its keys scroll. There is no focus to move."""

    def move(self, rows: int) -> None:
        self.scroll_to(y=self.scroll_y + rows, animate=False, immediate=True)


class Page(Screen[None], inherit_bindings=False):
    """A screen that fills the terminal. The app calls `redraw` after each snapshot and each key."""

    AUTO_FOCUS = ""
    BINDINGS = keys.bindings(keys.QUIT)
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (170, "-wide")]  # noqa: RUF012
    VERTICAL_BREAKPOINTS = [(0, "-short"), (38, "-tall")]  # noqa: RUF012
    DEFAULT_CSS = """
    Page > Scroller { height: 1fr; }
    Page .boxed { border: round $pen-frame; border-title-color: $pen-accent; border-title-style: bold; }
    Page .padded { padding: 0 1; }
    """
    app: "GputopApp"

    def heading(self, width: int) -> Sequence[Line]:
        raise NotImplementedError

    def body(self) -> ComposeResult:
        raise NotImplementedError

    def standing_fact(self, width: int) -> Line | None:
        """What to say above the footer while there is no message."""
        return None

    def help_columns(self) -> dict[str, Sequence[Column[Any]]]:
        """The tables that the help explains, by title."""
        return {}

    def compose(self) -> ComposeResult:
        yield TextPanel(self.heading)
        yield from self.body()
        yield TextPanel(self._status)
        yield from self.app.bars()
        yield KeyFooter()

    def _status(self, width: int) -> list[Line]:
        if self.app.message:
            text, pen = self.app.message
            return wrap(text, width - 1, pen, " ")[:_MESSAGE_ROWS]
        return [fact] if (fact := self.standing_fact(width)) else []

    def redraw(self) -> None:
        for panel in self.walk_children(Panel):
            panel.redraw()

    def on_screen_resume(self) -> None:
        self.redraw()

    def action_move(self, step: int) -> None:
        self.query_one(Scroller).move(step)

    def action_page(self, direction: int) -> None:
        self.action_move(direction * max(self.query_one(Scroller).size.height - 1, 1))

    def on_mouse_scroll_up(self, _: events.MouseScrollUp) -> None:
        self.action_move(-1)

    def on_mouse_scroll_down(self, _: events.MouseScrollDown) -> None:
        self.action_move(1)

    def action_close(self) -> None:
        if self.is_active and len(self.app.screen_stack) > 1:
            self.app.pop_screen()

    def action_show_help(self) -> None:
        from gputop.ui.screens.help import HelpPage

        self.app.push_screen(HelpPage(self))

    def action_show_settings(self) -> None:
        from gputop.ui.screens.settings import SettingsPage

        self.app.push_screen(SettingsPage(self))
