"""Sends pictures from a thread of its own, so that a stalled link stops nothing else."""

import contextlib
import os
import select
import threading
from collections.abc import Callable, Mapping
from typing import NamedTuple

from gputop.ui.terminal.painter import Cells, Painter


class Frame(NamedTuple):
    """One whole picture of the screen, by row, that waits to be sent."""

    picture: Mapping[int, Cells]
    width: int
    height: int
    on_sent: Callable[[], None] | None  # called on the writer's thread, once the link is ready for it


class Writer:
    """The thread that writes to the terminal. On a stalled link, a new frame replaces the waiting one."""

    def __init__(self, descriptor: int, on_error: Callable[[Exception], None]) -> None:
        self._descriptor, self._on_error = descriptor, on_error
        self._painter = Painter()
        self._changed = threading.Condition()
        self._codes = ""
        self._frame: Frame | None = None
        self._repaint = False
        self._busy = False
        threading.Thread(target=self._run, name="gputop-terminal", daemon=True).start()

    def show(self, frame: Frame) -> None:
        with self._changed:
            self._frame = frame
            self._changed.notify_all()

    def send(self, codes: str) -> None:
        """Sends codes that leave the picture alone, such as the bell."""
        with self._changed:
            self._codes += codes
            self._changed.notify_all()

    def switch(self, codes: str) -> None:
        """Sends codes that change the terminal's mode. The next frame is sent whole."""
        with self._changed:
            self._frame, self._repaint = None, True
            self.send(codes)

    def drain(self, seconds: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not (self._busy or self._codes or self._frame), seconds)

    def _run(self) -> None:
        while True:
            with self._changed:
                self._busy = False
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._codes or self._frame)
                text, frame, repaint = self._codes, self._frame, self._repaint
                self._codes, self._frame, self._repaint, self._busy = "", None, False, True
            if repaint:
                self._painter.forget()
            try:
                text += self._painter.changes(frame.picture, frame.width, frame.height) if frame else ""
            except Exception as error:
                self._on_error(error)  # and live on, to restore the terminal
            with contextlib.suppress(OSError):  # the terminal is gone; reading it notices, and quits
                if frame and frame.on_sent:
                    select.select([], [self._descriptor], [])
                    frame.on_sent()
                self._write(text.encode(errors="replace"))

    def _write(self, data: bytes) -> None:
        while data:
            try:
                data = data[os.write(self._descriptor, data) :]
            except BlockingIOError:  # another program made the terminal non-blocking
                select.select([], [self._descriptor], [])
