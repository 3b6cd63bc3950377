"""What this terminal can show. Nothing here imports Textual."""

import os
import sys
from pathlib import Path

_PLAIN_TERMINALS = ("linux", "vt")


def is_interactive() -> bool:
    return os.isatty(0) and os.isatty(1) and os.environ.get("TERM") != "dumb"


def is_plain() -> bool:
    """A console or a serial terminal, with no title and few glyphs."""
    return os.environ.get("TERM", "").startswith(_PLAIN_TERMINALS)


def wants_colour() -> bool:
    return not os.environ.get("NO_COLOR") and not os.environ.get("TERM", "").startswith("vt")


def needs_ascii() -> bool:
    if is_plain():
        return True
    variables = _variables_at_start()
    locale = variables.get("LC_ALL") or variables.get("LC_CTYPE") or variables.get("LANG")
    # With no locale at all, as in most containers, the terminal is almost always UTF-8.
    return "utf" not in (locale or sys.stdout.encoding).lower()


def _variables_at_start() -> dict[str, str]:
    """Under LANG=C, Python overwrites LC_CTYPE in its own environment."""
    try:
        entries = Path("/proc/self/environ").read_bytes().decode(errors="replace").split("\0")
    except OSError:
        return dict(os.environ)
    return {name: value for name, _, value in (entry.partition("=") for entry in entries)}


def prepare_for_textual() -> None:
    """Textual reads these once, when it is first imported."""
    os.environ.setdefault("ESCDELAY", "25")
    os.environ.setdefault("TEXTUAL_FPS", "200")  # a key waits for the next frame; none is drawn unasked
    os.environ["TEXTUAL_THEME"] = "terminal"  # set later, it costs a second layout, and NO_COLOR gives greys
    if wants_colour():
        os.environ.pop("NO_COLOR", None)  # Textual heeds even an empty one
    else:
        os.environ["NO_COLOR"] = "1"
    for stale in ("COLUMNS", "LINES"):
        os.environ.pop(stale, None)
