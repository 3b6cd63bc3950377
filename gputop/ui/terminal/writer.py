"""Sends frames from a thread of its own, so that a stalled link stops nothing else."""

import contextlib
import os
import select
import threading
from collections.abc import Callable, Sequence

from gputop.ui.lines import Line
from gputop.ui.terminal.painter import Painter


class Writer:
    """Holds one frame at most: while the link is stalled, each new frame replaces the one that waits."""

    def __init__(self, descriptor: int, colour: bool, on_error: Callable[[Exception], None]) -> None:
        self._descriptor, self._on_error = descriptor, on_error
        self._painter = Painter(colour)
        self._changed = threading.Condition()
        self._codes = ""
        self._frame: tuple[Sequence[Line], int] | None = None
        self._on_sent: Callable[[], None] = lambda: None
        self._repaint = False
        self._busy = False
        threading.Thread(target=self._run, name="gputop-terminal", daemon=True).start()

    def show(self, lines: Sequence[Line], width: int, on_sent: Callable[[], None]) -> None:
        """`on_sent` is called, on this thread, when the link is ready to take the frame."""
        with self._changed:
            self._frame, self._on_sent = (lines, width), on_sent
            self._changed.notify_all()

    def switch(self, codes: str) -> None:
        """Sends codes that change the terminal's mode. The next frame is sent whole."""
        with self._changed:
            self._codes += codes
            self._frame, self._repaint = None, True
            self._changed.notify_all()

    def drain(self, seconds: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not (self._busy or self._codes or self._frame), seconds)

    def _run(self) -> None:
        while True:
            with self._changed:
                self._busy = False
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._codes or self._frame)
                text, frame, repaint, on_sent = self._codes, self._frame, self._repaint, self._on_sent
                self._codes, self._frame, self._repaint, self._busy = "", None, False, True
            if repaint:
                self._painter.forget()
            try:
                text += self._painter.frame(*frame) if frame else ""
            except Exception as error:
                self._on_error(error)  # and live on, to restore the terminal
            if frame:
                select.select([], [self._descriptor], [])
                on_sent()
            self._send(text.encode(errors="replace"))

    def _send(self, data: bytes) -> None:
        with contextlib.suppress(OSError):  # the terminal is gone; reading it notices, and quits
            while data:
                try:
                    data = data[os.write(self._descriptor, data) :]
                except BlockingIOError:  # another program made the terminal non-blocking
                    select.select([], [self._descriptor], [])
