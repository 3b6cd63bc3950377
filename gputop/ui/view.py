"""A view is a screen or a dialog: it draws lines, and its keys call its methods."""

import math
import time
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from gputop.ui.keys import FAR, PAGE, Key
from gputop.ui.lines import Line

if TYPE_CHECKING:
    from gputop.ui.app import GputopApp


class View(ABC):
    bindings: tuple[Key, ...] = ()
    app: "GputopApp"  # set when it is opened
    is_question = False  # it takes no key that was typed before it was drawn
    drawn_at = math.inf

    def note_drawn(self) -> None:
        self.drawn_at = min(self.drawn_at, time.monotonic())

    @abstractmethod
    def draw(self, width: int, height: int) -> list[Line]:
        """Called after every key and snapshot. Lines beyond the size are cut."""

    def opened(self) -> None:  # noqa: B027
        """The place to start background work."""

    def allows(self, key: Key) -> bool:
        """Whether the key does anything here. The footer and the help leave out one that does not."""
        return True

    def typed(self, name: str) -> bool:
        """Sees each key before the table does, for a text field. True if it took the key."""
        return False

    def clicked(self, x: int, y: int) -> None:  # noqa: B027
        """Only with --mouse."""

    def press(self, name: str) -> None:
        if self.typed(name):
            return
        for key in self.bindings:
            if name in key.names:
                if self.allows(key):
                    action, value = getattr(self, key.action), key.names[name]
                    action() if value is None else action(value)
                else:
                    self.refused(key)
                return

    def refused(self, key: Key) -> None:  # noqa: B027
        """The place to say why a key did nothing."""

    def close(self) -> None:
        self.app.close_view(self)

    def leave(self) -> None:
        self.app.leave()


def moved(position: int, step: int, page: int, last: int) -> int:
    """`position` after a key that moves by `step`, kept between 0 and `last`."""
    if PAGE <= abs(step) < FAR:
        step = step // PAGE * max(page, 1)
    return max(0, min(position + step, last))


def scrolled(top: int, cursor: int | None, rows: int, total: int) -> int:
    """The first visible row, moved as little as it takes to show the cursor."""
    if cursor is not None:
        top = max(min(top, cursor), cursor - rows + 1)
    return max(0, min(top, total - rows))


def edited(text: str, name: str) -> str | None:
    """A text field after a key, or None if the key is not one that edits."""
    if name == "backspace":
        return text[:-1]
    if name == "ctrl+u":
        return ""
    return (text + name)[:200] if len(name) == 1 else None
