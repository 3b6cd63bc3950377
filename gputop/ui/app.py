"""The Textual app: what all screens share, and how other threads reach them."""

import asyncio
import contextlib
import contextvars
import functools
import gc
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from textual import events
from textual.app import App, SystemCommand
from textual.binding import Binding
from textual.filter import LineFilter
from textual.message import Message
from textual.screen import Screen
from textual.theme import Theme
from textual.widget import Widget

from gputop.config import Config, ConfigFile
from gputop.errors import GputopError
from gputop.formatting.text import capitalised
from gputop.ui import colours, keys
from gputop.ui.choices import check_file
from gputop.ui.dialogs.dialog import Dialog
from gputop.ui.lines import Run
from gputop.ui.notices import Notifier
from gputop.ui.screens.page import Page
from gputop.ui.theme import ALARM, PLAIN

if TYPE_CHECKING:
    from gputop.ui.terminal.driver import TerminalDriver

_Value = TypeVar("_Value")
# By default a host with a thousand processes has its new rows searched for garbage twice in each snapshot.
_OBJECTS_A_COLLECTION = 5000
_MESSAGE_S, _ALARM_S = 6, 30


class Sampled(Message, bubble=False):
    """An item of the stream that a screen follows."""

    def __init__(self, item: Any) -> None:
        super().__init__()
        self.item = item


class GputopApp(App[None], inherit_bindings=False):
    """Shows `root` and the screens that open from it."""

    TITLE = "gputop"
    BINDINGS = keys.bindings(*keys.EVERYWHERE)
    ALLOW_SELECT = False
    CSS_PATH = Path(__file__).with_name("stock_widgets.tcss")
    bar_rows = 0  # the height of `bars`

    def __init__(self, root: Page, config_file: ConfigFile) -> None:
        super().__init__()
        self.ascii_only = False
        self.config_file = config_file
        self.failure: Exception | None = None  # what ended the app, for whoever started it to report
        self.message: Run | None = None  # shown above the footer
        self.notifier = Notifier(self)
        self.terminal: TerminalDriver | None = None
        self.animation_level = "none"  # an animated scroll sends twenty times the bytes
        self._first_page = root
        self._message_timer: asyncio.TimerHandle | None = None
        check_file(config_file)

    def get_default_screen(self) -> Page:
        return self._first_page

    def on_load(self) -> None:
        self.set_keymap(self.config.keys)
        self._apply_theme()
        if self.config_file.problem:
            self.say(self.config_file.problem, ALARM)

    def on_ready(self) -> None:
        if not gc.isenabled():
            gc.freeze()
            gc.set_threshold(_OBJECTS_A_COLLECTION)
            gc.enable()
        self.theme_changed_signal.subscribe(self, lambda _: self._theme_changed())

    def bars(self) -> Iterable[Widget]:
        """Widgets that every page has above its footer."""
        return ()

    def redraw(self) -> None:
        """Brings what is visible up to date. Only the rows that differ are drawn again."""
        for screen in reversed(self.screen_stack):
            if isinstance(screen, Page | Dialog) and screen.is_mounted:
                screen.redraw()
            if not screen.is_modal:
                break

    # ---- Settings and looks ----

    @property
    def config(self) -> Config:
        return self.config_file.values

    def choose(self, **values: Any) -> None:
        """Changes settings, and keeps them for the next start."""
        if values := {name: value for name, value in values.items() if getattr(self.config, name) != value}:
            self.config_file.choose(**values)
            self._apply_theme()
            self.redraw()

    @functools.cached_property
    def available_themes(self) -> dict[str, Theme]:
        """Ours is here from the start, so that the app can begin in it and parse its styles only once."""
        return {colours.TERMINAL.name: colours.TERMINAL, **super().available_themes}

    def _apply_theme(self) -> None:
        self.theme = colours.TERMINAL.name if self.no_color else self.config.theme

    def _theme_changed(self) -> None:
        """The command palette sets the theme by itself."""
        if self.no_color:
            self._apply_theme()
        else:
            self.choose(theme=self.theme)

    def get_css_variables(self) -> dict[str, str]:
        variables = super().get_css_variables()
        self.theme_variables = variables | colours.pen_variables(self.current_theme, variables)
        return self.theme_variables

    def get_line_filters(self) -> Sequence[LineFilter]:
        return [*super().get_line_filters(), *([colours.ASCII_ONLY] if self.ascii_only else [])]

    def get_key_display(self, binding: Binding) -> str:
        return keys.label(binding.key, self.ascii_only, binding.key_display)

    def get_system_commands(self, screen: Screen[Any]) -> Iterable[SystemCommand]:
        yield SystemCommand("Choose a theme", "", self.action_change_theme)
        offers = [offer for offer in keys.offered(screen) if offer.key.in_palette]
        width = max((len(offer.key.help) for offer in offers), default=0)
        for key, node, pressed in offers:
            labels = " ".join(keys.label(name, self.ascii_only) for name in pressed)
            run = functools.partial(self.run_action, key.action, node)
            yield SystemCommand(f"{key.help:<{width}}  {labels}", "", run)

    # ---- Messages ----

    def say(self, text: str, pen: str = PLAIN) -> None:
        """Shows a message above the footer for a while; an alarm stays longer. Empty text clears it."""
        if self._message_timer:
            self._message_timer.cancel()
        self.message = (text, pen) if text else None
        if text:
            seconds = _ALARM_S if pen == ALARM else _MESSAGE_S
            self._message_timer = asyncio.get_running_loop().call_later(seconds, self.post, self.say, "")
        self.redraw()

    def complain(self, error: GputopError) -> None:
        text = str(error)
        self.say(text if text.startswith("gputop") else capitalised(text), ALARM)

    # ---- Other threads. They are daemons: Textual's workers are joined at exit, and these may be stuck ----

    def post(self, action: Callable[..., object], *arguments: Any) -> None:
        """From any thread: runs `action` on the app's own, then redraws."""

        def run() -> None:
            action(*arguments)
            self.redraw()

        with contextlib.suppress(RuntimeError):  # the app has ended
            self.call_later(run)

    def follow(self, stream: Iterable[Any], screen: Screen[Any]) -> None:
        """Reads a stream in a thread, and posts each item to the screen. An error in it ends the app."""

        def read() -> None:
            for item in stream:
                screen.post_message(Sampled(item))

        self.in_background(read, lambda _: None, self.crash)

    def in_background(
        self,
        work: Callable[[], _Value],
        done: Callable[[_Value], object],
        failed: Callable[[GputopError], object] | None = None,
    ) -> None:
        future: Future[_Value] = Future()

        def run() -> None:
            try:
                future.set_result(work())
            except Exception as error:
                future.set_exception(error)

        self.when_done(future, done, failed)
        # Without Textual's context, `self.app` fails in work that outlives its screen.
        context = contextvars.copy_context()
        threading.Thread(target=context.run, args=(run,), name="gputop-work", daemon=True).start()

    def when_done(
        self,
        future: "Future[_Value]",
        done: Callable[[_Value], object],
        failed: Callable[[GputopError], object] | None = None,
    ) -> None:
        """Calls `done` or `failed` on the app's thread. Without `failed`, an error becomes a message."""

        def finish(finished: "Future[_Value]") -> None:
            try:
                value = finished.result()
            except GputopError as error:
                (failed or self.complain)(error)
            else:
                done(value)

        future.add_done_callback(functools.partial(self.post, finish))

    def crash(self, error: Exception) -> None:
        self.failure = self.failure or error
        self.panic()

    def _handle_exception(self, error: Exception) -> None:
        """Replaces Textual's report, which prints local variables, and with them others' command lines."""
        self.crash(error)

    # ---- Input ----

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.InputEvent | events.Paste) and not event.is_forwarded:
            self.notifier.seen()
            if isinstance(self.screen, Dialog) and not self.screen.takes(event):
                return
        await super().on_event(event)

    def post_display_hook(self) -> None:
        """Our own driver does this later, when the frame is really sent."""
        for screen in self.screen_stack[-1:]:
            if not self.terminal and isinstance(screen, Dialog) and screen.awaits_drawing:
                screen.note_drawn()

    def action_command_palette(self) -> None:
        if not self.screen.is_modal:
            super().action_command_palette()

    def action_stop_job(self) -> None:
        if self.terminal:
            self.terminal.stop_job()

    def action_repaint(self) -> None:
        self.terminal.repaint() if self.terminal else self.refresh()
