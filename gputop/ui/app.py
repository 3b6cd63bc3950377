"""The Textual app: a stack of views, and the ways for other threads to reach them."""

import asyncio
import contextlib
import functools
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, TypeVar

from textual import events
from textual.app import App, ComposeResult
from textual.driver import Driver
from textual.geometry import Size
from textual.message import Message

from gputop.errors import GputopError
from gputop.ui import keys
from gputop.ui.lines import Line, to_ascii, wrap
from gputop.ui.theme import ALARM, PLAIN
from gputop.ui.view import View
from gputop.ui.widgets.canvas import Canvas

if TYPE_CHECKING:
    from gputop.ui.terminal.driver import TerminalDriver

_Value = TypeVar("_Value")
_NOTICE_S, _ALARM_S = 6, 30
_MESSAGE_ROWS = 4
_WHEEL = {events.MouseScrollUp: "up", events.MouseScrollDown: "down"}


class GputopApp(App[None]):
    ENABLE_COMMAND_PALETTE = False

    def __init__(self, root: View, *, ascii_only: bool = False, driver: type[Driver] | None = None) -> None:
        super().__init__(driver_class=driver, ansi_color=True)
        self.ascii_only = ascii_only
        self.failure: Exception | None = None  # what ended the app, for whoever started it to report
        self.terminal: TerminalDriver | None = None
        self.views: list[View] = []
        self._root_view = root
        self._canvas = Canvas()
        self._terminal_size = Size(80, 24)
        self._draw_due = False
        self._message = ("", PLAIN, 0.0)

    def compose(self) -> ComposeResult:
        yield self._canvas

    def on_load(self) -> None:
        self._events = asyncio.get_running_loop()
        self._guarded(self.open_view, self._root_view)

    # ---- Views ----

    def open_view(self, view: View) -> None:
        view.app = self
        self.views.append(view)
        view.opened()

    def close_view(self, view: View) -> None:
        if view in self.views[1:]:
            self.views.remove(view)

    def say(self, text: str, pen: str = PLAIN) -> None:
        """Shows a message above the footer for a while; an alarm stays longer. Empty text clears it."""
        seconds = _ALARM_S if pen == ALARM else _NOTICE_S
        self._message = (text, pen, time.monotonic() + seconds)
        self._events.call_later(seconds + 0.05, self.redraw)

    def complain(self, error: GputopError) -> None:
        text = str(error)
        self.say(text if text.startswith("gputop") else text[:1].upper() + text[1:], ALARM)

    def message(self, width: int) -> list[Line]:
        text, pen, until = self._message
        return wrap(text, width - 1, pen, " ")[:_MESSAGE_ROWS] if text and time.monotonic() < until else []

    def redraw(self) -> None:
        if not self._draw_due:
            self._draw_due = True
            self._events.call_soon(self._draw)

    def _draw(self) -> None:
        self._draw_due = False
        if self.failure or not self.views:
            return None
        width, height = self._terminal_size
        try:
            lines = self.views[-1].draw(width, height)[:height]
        except Exception as error:
            return self.crash(error)
        lines += [[]] * (height - len(lines))
        if self.ascii_only:
            lines = [to_ascii(line) for line in lines]
        if self.terminal:
            return self.terminal.show(lines, width, self.views[-1].note_drawn)
        self.views[-1].note_drawn()
        return self._canvas.show(lines, width)

    # ---- Other threads ----

    def post(self, action: Callable[..., object], *arguments: Any) -> None:
        """From any thread: runs `action` on the UI thread, then redraws."""
        with contextlib.suppress(RuntimeError):  # the app has ended
            self._events.call_soon_threadsafe(self._guarded, action, *arguments)

    def follow(self, stream: Iterable[_Value], take: Callable[[_Value], object]) -> None:
        """Reads a stream in a thread, and hands over each item. An error in the stream ends the app."""

        def read() -> None:
            try:
                for item in stream:
                    self.post(take, item)
            except Exception as error:
                self.crash(error)

        # Daemon threads, here and below: Textual's workers are joined at exit, and these may be stuck.
        threading.Thread(target=read, name="gputop-feed", daemon=True).start()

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
        threading.Thread(target=run, name="gputop-work", daemon=True).start()

    def when_done(
        self,
        future: "Future[_Value]",
        done: Callable[[_Value], object],
        failed: Callable[[GputopError], object] | None = None,
    ) -> None:
        """Calls `done` or `failed` on the UI thread. Without `failed`, an error becomes a message."""

        def finish(finished: "Future[_Value]") -> None:
            try:
                value = finished.result()
            except GputopError as error:
                (failed or self.complain)(error)
            else:
                done(value)

        future.add_done_callback(functools.partial(self.post, finish))

    def crash(self, error: Exception) -> None:
        """From any thread. Textual's own report would print local variables, and with them command lines."""
        self.failure = self.failure or error
        self.post(self.exit, None, 1)

    def _guarded(self, action: Callable[..., object], *arguments: Any) -> None:
        try:
            action(*arguments)
        except Exception as error:
            self.crash(error)
        self.redraw()

    # ---- Input ----

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.InputEvent | events.Paste):
            return self.take_input(event)
        if isinstance(event, events.Resize) and not self.terminal:
            self.resized(event.size)
        return await super().on_event(event)

    def resized(self, size: Size) -> None:
        self._terminal_size = size
        self.redraw()

    def take_input(self, event: Message) -> None:
        self._guarded(self._dispatch_input, event)

    def _dispatch_input(self, event: Message) -> None:
        view = self.views[-1]
        early = view.is_question and event.time <= view.drawn_at
        if early and getattr(event, "key", None) not in ("escape", "ctrl+c", "f10"):
            return
        if isinstance(event, events.Key):
            name = event.character if event.character and event.is_printable else event.key
            always = next((key for key in keys.ALWAYS if name in key.names), None)
            getattr(self, always.action)() if always else view.press(name)
        elif isinstance(event, events.Paste):
            for character in filter(str.isprintable, event.text[:200]):
                view.typed(character)
        elif isinstance(event, events.MouseDown):
            view.clicked(event.x, event.y)
        elif isinstance(event, events.MouseEvent) and type(event) in _WHEEL:
            view.press(_WHEEL[type(event)])

    def handing_over(self) -> contextlib.AbstractContextManager[None]:
        """Gives the terminal to another program for a moment."""
        return self.terminal.handing_over() if self.terminal else self.suspend()

    def leave(self) -> None:
        self.exit()

    def stop_job(self) -> None:
        if self.terminal:
            self.terminal.stop_job()

    def repaint(self) -> None:
        self.terminal.repaint() if self.terminal else self.refresh()
