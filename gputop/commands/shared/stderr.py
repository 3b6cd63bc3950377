"""Text for stderr that is no warning: a summary, or progress."""

import contextlib
import os
import sys

_WIDTH_OF_A_LOG = 100


def say(text: str) -> None:
    with contextlib.suppress(OSError):  # the terminal may be gone
        print(text, file=sys.stderr, flush=True)


def width() -> int:
    """The width of stderr's terminal, wherever the command's stdout goes."""
    try:
        return os.get_terminal_size(2).columns or _WIDTH_OF_A_LOG
    except OSError:
        return _WIDTH_OF_A_LOG
