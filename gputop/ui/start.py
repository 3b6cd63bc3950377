"""Runs the dashboard in the terminal. Call `prepare` before anything imports Textual."""

import argparse
import gc
import os
from typing import TYPE_CHECKING

from gputop.errors import UsageError
from gputop.ui.terminal import environment

if TYPE_CHECKING:
    from gputop.ui.app import GputopApp


def prepare() -> None:
    if not environment.is_interactive():
        raise UsageError("the dashboard needs a terminal. Over SSH, use `ssh -t`.")
    environment.prepare_for_textual()
    gc.disable()  # starting makes many objects and no garbage; the app turns it on again


def show(app: "GputopApp", flags: argparse.Namespace) -> int:
    """Returns the exit status. An error that ended the app is raised once the terminal is restored."""
    from gputop.ui.choices import apply_flags

    apply_flags(app.config_file, flags.theme, flags.sort)
    app.ascii_only = flags.ascii or environment.needs_ascii()
    if os.name == "posix":
        from gputop.ui.terminal.driver import TerminalDriver

        app.driver_class = TerminalDriver
    try:
        app.run(mouse=flags.mouse)
    finally:
        app.config_file.close()
    if app.failure:
        raise app.failure
    return app.return_code or 0
