"""The offer to start the controller through sudo, and sudo's turn at the terminal."""

import os
import shutil
import sys
from collections.abc import Callable

from textual.app import ComposeResult

from gputop.control.client.interface import Control
from gputop.control.settings import Refusal
from gputop.errors import GputopError
from gputop.ui import theme
from gputop.ui.dialogs.dialog import Paragraphs, Question
from gputop.ui.lines import wrap


def sudo_may_help(error: GputopError) -> bool:
    """A password is wanted again where a controller has died, and sudo has forgotten the first."""
    needs_root = isinstance(error, Refusal) and error.cause in ("permission", "password")
    return needs_root and os.geteuid() != 0 and shutil.which("sudo") is not None


class SudoQuestion(Question):
    """It opens by itself, a moment after an Enter, so Enter alone must not answer it."""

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
                *wrap(why[:1].upper() + why[1:], width),
                [],
                *wrap("Start the controller, and nothing else, through sudo?", width, theme.STRONG),
                *wrap("If sudo wants your password, it asks for it itself.", width, theme.FAINT),
            ]
        )

    def needs_yes(self) -> bool:
        return True

    def agreed(self) -> None:
        self.app.say("Asking sudo…")
        self.app.in_background(
            lambda: self._control.use_sudo(prompt=False), lambda _: self._try_again(), self._with_password
        )

    def _with_password(self, error: GputopError) -> None:
        if not isinstance(error, Refusal) or error.cause != "password":
            return self.app.complain(error)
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
