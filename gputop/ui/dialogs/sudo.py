"""The offer to start the controller through sudo, and sudo's turn at the terminal."""

import functools
import os
import shutil
import sys
from collections.abc import Callable

from textual.app import ComposeResult

from gputop.control.client.interface import Control
from gputop.control.settings import Refusal
from gputop.errors import GputopError
from gputop.formatting.text import capitalised
from gputop.ui import theme
from gputop.ui.dialogs.dialog import Paragraphs, Question
from gputop.ui.lines import wrap


@functools.cache
def sudo_is_at_hand() -> bool:
    """Whether we are not root, and could become it."""
    return sys.platform == "linux" and os.geteuid() != 0 and shutil.which("sudo") is not None


def wants_password(error: GputopError) -> bool:
    return isinstance(error, Refusal) and error.cause == "password"


def sudo_may_help(error: GputopError) -> bool:
    """A password is wanted again where a controller has died, and sudo has forgotten the first."""
    needs_root = isinstance(error, Refusal) and error.cause in ("permission", "password")
    return needs_root and sudo_is_at_hand()


class SudoQuestion(Question):
    """Comes before sudo asks for a password. It opens by itself, so a stray Enter must not answer it."""

    demand = "Type y:"
    yeses = ("y", "yes")

    def __init__(self, control: Control, refusal: GputopError, try_again: Callable[[], None]) -> None:
        super().__init__()
        self._text = Paragraphs()
        self._control, self._refusal, self._try_again = control, refusal, try_again

    def fields(self) -> ComposeResult:
        self.set_title("No permission")
        yield self._text

    def redraw(self) -> None:
        super().redraw()
        why, width = str(self._refusal), self.text_width
        self._text.show(
            [
                *wrap(capitalised(why), width),
                [],
                *wrap("Start the controller, and nothing else, through sudo?", width, theme.STRONG),
                *wrap("sudo wants your password, and asks for it itself.", width, theme.FAINT),
            ]
        )

    def needs_yes(self) -> bool:
        return True

    def agreed(self) -> None:
        refusal = None
        with self.app.suspend():
            print("gputop: starting the controller through sudo. Ctrl-C cancels.", file=sys.stderr)
            try:
                self._control.use_sudo(prompt=True)
            except GputopError as failure:
                refusal = failure
        if refusal:
            return self.app.complain(refusal)
        return self.app.post(self._try_again)  # after the snapshots that came meanwhile
