"""Writing to a terminal: its colour, its width, and an ASCII stand-in for each glyph that gputop draws."""

import codecs
import contextlib
import io
import os
import shutil
import sys
from typing import TextIO

_WIDTH_OF_A_LOG = 100
_STAND_INS = {
    "▁▂▃▄▅▆▇█■░▒▓": "_.-=+*##|.:%",
    "▌▐▊▎▏▕▔▼▲": "|| |||-v^",
    "⠀⣀⣤⣶⣿": " _.::",
    "─━│┌┐└┘╭╮╰╯├┤┬┴┼": "-=|+++++++++++++",
    "–…≥×°·●▸▾▴↗↑↓←→": "-~>x .o>v^+^v<>",
}
# A table for `str.translate`. Each stand-in is as wide as its glyph.
STAND_INS = dict.fromkeys(range(0x2801, 0x2900), "*") | {
    ord(glyph): plain
    for glyphs, plains in _STAND_INS.items()
    for glyph, plain in zip(glyphs, plains, strict=True)
}


def use_stand_ins(stream: TextIO, *, ascii_only: bool = False) -> None:
    """Makes the stream write a stand-in, or else `?`, for each character that its encoding lacks."""
    if isinstance(stream, io.TextIOWrapper):
        codecs.register_error("gputop", _stand_in)
        stream.reconfigure(encoding="ascii" if ascii_only else None, errors="gputop")


def _stand_in(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    return STAND_INS.get(ord(error.object[error.start]), "?"), error.start + 1


def wants_colour() -> bool:
    """Whether the standard output should be coloured."""
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def say(text: str) -> None:
    """Writes a summary or a line of progress to stderr."""
    with contextlib.suppress(OSError):  # the terminal may be gone
        print(text, file=sys.stderr, flush=True)


def warn(message: str) -> None:
    """Writes a message to stderr, after the program's name."""
    say(f"gputop: {message}")


def stdout_width() -> int | None:
    """The width to fit lines to. None for a pipe or a file, where nothing is cut."""
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else None


def stderr_width() -> int:
    """The width of stderr's terminal, wherever a command's stdout goes."""
    try:
        return os.get_terminal_size(2).columns or _WIDTH_OF_A_LOG
    except OSError:
        return _WIDTH_OF_A_LOG
