"""Runs a view in the terminal, loading Textual as late and as cheaply as it can."""

import gc
import os

from gputop.errors import UsageError
from gputop.ui.terminal import environment
from gputop.ui.view import View


def show(root: View, *, mouse: bool = False, ascii_only: bool = False) -> int:
    """Returns the exit status. An error that ended the app is raised once the terminal is restored."""
    if not environment.is_interactive():
        raise UsageError("the dashboard needs a terminal. Over SSH, use `ssh -t`.")
    environment.prepare_for_textual()
    gc.disable()  # the import makes many objects and no garbage
    from gputop.ui.app import GputopApp

    driver = None
    if os.name == "posix":
        from gputop.ui.terminal.driver import TerminalDriver

        driver = TerminalDriver

    app = GputopApp(root, ascii_only=ascii_only or environment.needs_ascii(), driver=driver)
    gc.freeze()
    gc.enable()
    app.run(mouse=mouse)
    if app.failure:
        raise app.failure
    return app.return_code or 0
