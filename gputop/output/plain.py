"""What the standard output can show."""

import os
import sys

_STAND_INS = str.maketrans({"–": "-", "≥": ">", "°": " ", "…": "."})


def wants_colour() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def is_utf8() -> bool:
    return "utf" in sys.stdout.encoding.lower()


def encoded_as(encoding: str, text: str) -> str:
    """The text with a stand-in for each character that the encoding lacks."""
    if "utf" in encoding.lower():
        return text
    return text.translate(_STAND_INS).encode(encoding, "replace").decode(encoding)
