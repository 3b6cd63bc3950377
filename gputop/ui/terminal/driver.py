"""Textual's link to a Unix terminal, beneath its compositor.

The stock driver sends whole rows, freezes on a stalled link, spins on a closed one and dies on a stray byte.
"""

import asyncio
import codecs
import contextlib
import os
import select
import signal
import termios
import tty
from typing import TYPE_CHECKING, Any

from textual import constants, events
from textual.driver import Driver
from textual.geometry import Size

from gputop.ui.dialogs.dialog import Dialog
from gputop.ui.terminal.environment import is_plain
from gputop.ui.terminal.input_queue import InputQueue
from gputop.ui.terminal.keyboard import Keyboard
from gputop.ui.terminal.painter import Cells, is_frame, paint
from gputop.ui.terminal.writer import Frame, Writer

if TYPE_CHECKING:
    from gputop.ui.app import GputopApp

_INPUT, _OUTPUT = 0, 1
# Alternate screen, no cursor, no wrapping, and pastes marked, so that pasted text is never taken for keys.
_ENTER = "\x1b[?1049h\x1b[?25l\x1b[?7l\x1b[?2004h"
# The last row is cleared for the prompt, where a terminal has no alternate screen.
_LEAVE = "\x1b[m\x1b[999H\x1b[K\x1b[?2004l\x1b[?7h\x1b[?25h\x1b[?1049l"
_MOUSE_ON, _MOUSE_OFF = "\x1b[?1000h\x1b[?1006h", "\x1b[?1006l\x1b[?1000l"
_SAVE_TITLE, _RESTORE_TITLE = "\x1b[22;2t", "\x1b]2;\x07\x1b[23;2t"  # blank where there is no stack
_POINTER_SHAPE = "\x1b]22;"  # Textual sends it unasked, and old consoles print it or hang on it
_LAST_WORDS_S = 1.2  # how long a stalled link may delay quitting
_SIGNALS_HEARD_S = 0.2  # the loop hears of a signal a turn or two late


def _in_background() -> bool:
    try:
        return os.tcgetpgrp(_INPUT) != os.getpgrp()
    except OSError:  # it is not our controlling terminal, or it has gone
        return False


class TerminalDriver(Driver):
    """Textual's driver for a Unix terminal. It sends only changed cells, and hands the terminal back."""

    def __init__(self, app: "GputopApp", **options: Any) -> None:
        super().__init__(app, **options)
        self._gputop = app
        app.terminal = self
        self._events = asyncio.get_running_loop()
        self._wants_mouse = options.get("mouse", False)
        self._writer = Writer(_OUTPUT, lambda error: app.post(app.crash, error))
        self._picture: dict[int, Cells] = {}
        self._screen_size = Size(80, 24)
        self._title_saved = False
        self._input = InputQueue(app)
        self._keyboard = Keyboard()
        self._silence: asyncio.TimerHandle | None = None
        self._decode = codecs.getincrementaldecoder("utf-8")("ignore").decode
        self._found_mode: list[Any] | None = None  # set while the terminal is ours
        self._quitting = False
        self._events.add_signal_handler(signal.SIGWINCH, self.repaint)
        self._events.add_signal_handler(signal.SIGCONT, self._continued)
        self._events.add_signal_handler(signal.SIGTSTP, self.stop_job, False)
        for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
            self._events.add_signal_handler(number, self._quit, number)

    @property
    def can_suspend(self) -> bool:
        return True

    def write(self, data: str) -> None:
        if is_frame(data):
            paint(self._picture, data)
        elif self._found_mode is not None and not data.startswith(_POINTER_SHAPE):
            self._writer.send(data)

    def flush(self) -> None:
        if self._found_mode is None or not self._picture:
            return
        screen, on_sent = self._gputop.screen_stack[-1:], None
        if screen and isinstance(screen[0], Dialog) and screen[0].awaits_drawing:
            on_sent = screen[0].note_drawn
            self._read()  # keys that wait unread were typed before this frame
        self._writer.show(Frame(dict(self._picture), *self._screen_size, on_sent))

    def _show_again(self) -> None:
        if self._found_mode is not None and self._picture:
            self._writer.show(Frame(dict(self._picture), *self._screen_size, None))
            self._gputop.refresh()

    def set_title(self, title: str | None) -> None:
        """`title` must be printable. None puts back the one that the terminal had."""
        if self._found_mode is None or is_plain():
            return
        if title is not None:
            save = "" if self._title_saved else _SAVE_TITLE
            self._writer.send(f"{save}\x1b]2;{title}\x07")
        elif self._title_saved:
            self._writer.send(_RESTORE_TITLE)
        self._title_saved = title is not None

    def start_application_mode(self) -> None:
        if _in_background():
            # Taking the terminal would stop us at once, before a signal such as `kill %1` was heard.
            self._events.call_later(_SIGNALS_HEARD_S, self._claim)
        else:
            self._claim()

    def _claim(self) -> None:
        if self._quitting:
            return
        with contextlib.suppress(termios.error):
            # In the background this stops us until `fg`, so the mode read next is not the shell's own.
            termios.tcdrain(_INPUT)
            self._found_mode = termios.tcgetattr(_INPUT)
        self._events.add_reader(_INPUT, self._read)
        self._take_over()

    def _take_over(self) -> None:
        with contextlib.suppress(termios.error):
            mode = termios.tcgetattr(_INPUT)
            mode[tty.LFLAG] &= ~(termios.ECHO | termios.ICANON | termios.IEXTEN | termios.ISIG)
            mode[tty.IFLAG] &= ~(termios.IXON | termios.IXOFF | termios.ICRNL | termios.INLCR | termios.IGNCR)
            mode[tty.CC][termios.VMIN] = 1
            termios.tcsetattr(_INPUT, termios.TCSANOW, mode)
        self._writer.switch(_ENTER + _MOUSE_ON * self._wants_mouse)
        self.repaint()

    def repaint(self) -> None:
        with contextlib.suppress(OSError):
            columns, rows = os.get_terminal_size(_OUTPUT)
            size = self._screen_size = Size(columns or 80, rows or 24)
            self._writer.switch("")
            self.send_message(events.Resize(size, size))
            self._show_again()

    def disable_input(self) -> None:
        self._events.remove_reader(_INPUT)

    def stop_application_mode(self) -> None:
        self.disable_input()
        self.set_title(None)
        found, self._found_mode = self._found_mode, None
        if found is not None:
            with contextlib.suppress(termios.error):
                termios.tcflush(_INPUT, termios.TCIFLUSH)
                termios.tcsetattr(_INPUT, termios.TCSANOW, found)
            self._writer.switch(_MOUSE_OFF * self._wants_mouse + _LEAVE)
            self._writer.drain(_LAST_WORDS_S)

    def stop_job(self, whole_group: bool = True) -> None:
        """Hands the terminal back, stops as Ctrl-Z would, and takes it again after `fg`."""
        self.stop_application_mode()
        self._events.remove_signal_handler(signal.SIGTSTP)
        os.kill(0 if whole_group else os.getpid(), signal.SIGTSTP)
        self._events.add_signal_handler(signal.SIGTSTP, self.stop_job, False)
        self.start_application_mode()

    def suspend_application_mode(self) -> None:
        """Ctrl-C is for the program that has the terminal meanwhile, and must not end us."""
        self.stop_application_mode()
        self._events.remove_signal_handler(signal.SIGINT)
        signal.signal(signal.SIGINT, lambda *_: None)  # not SIG_IGN, which that program would inherit

    def resume_application_mode(self) -> None:
        # A Ctrl-C from just now must have passed before we listen for one again.
        self._events.call_later(
            _SIGNALS_HEARD_S, self._events.add_signal_handler, signal.SIGINT, self._quit, signal.SIGINT
        )
        self.start_application_mode()

    def close(self) -> None:
        self._input.close()

    def _continued(self) -> None:
        if self._found_mode is not None:  # after SIGSTOP, the shell has had the terminal
            self._take_over()

    def _quit(self, number: int) -> None:
        self._quitting = True
        self._gputop.exit(return_code=128 + number)

    def _read(self) -> None:
        if not select.select([_INPUT], [], [], 0)[0]:  # a read would block
            return
        try:
            data = os.read(_INPUT, 4096)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:  # the connection has dropped, whether or not SIGHUP reached us
            self.disable_input()
            self._quit(signal.SIGHUP)
        elif text := self._decode(data):
            if self._silence:
                self._silence.cancel()
            self._input.add(self._keyboard.feed(text))
            self._silence = self._events.call_later(
                constants.ESCAPE_DELAY, self._input.add, self._keyboard.silence()
            )
