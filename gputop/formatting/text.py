"""Makes text from outside (command lines, user names, hosts, files) safe to show."""

import itertools
import re
from collections.abc import Container, Iterable, Sequence

MAX_LENGTH = 4096
_BRAND = re.compile(r"^(NVIDIA )?(GeForce )?(AMD (Instinct |Radeon (?=RX ))?(?!GPU))?")
_FOLDER = re.compile(r"^[\w.~/+@-]*/(?=[^ ])")
_REPLACEMENT = "?"
# Printable, but terminals disagree on the width of the character before them.
_VARIATION_SELECTORS = dict.fromkeys(range(0xFE00, 0xFE10))


def clean(text: str | bytes, limit: int = MAX_LENGTH) -> str:
    """One printable line of at most `limit` characters. A longer one loses its middle."""
    if isinstance(text, bytes):
        text = text.decode(errors="replace").replace("\ufffd", _REPLACEMENT)
    if len(text) > limit:
        kept = (limit - 3) // 2
        text = f"{text[:kept]}...{text[len(text) - kept :]}"
    if not text.isprintable():
        text = "".join(c if c.isprintable() else " " if c.isspace() else _REPLACEMENT for c in text)
    return text if text.isascii() else text.translate(_VARIATION_SELECTORS)


def short_command(command: str) -> str:
    """The command without the folder of its program: `/opt/env/bin/python a.py` is `python a.py`."""
    return _FOLDER.sub("", command, count=1)


def short_name(gpu_name: str) -> str:
    """A card's name without its brand: `NVIDIA GeForce RTX 4090` is `RTX 4090`."""
    return _BRAND.sub("", gpu_name)


def model_name(name: str) -> str:
    """A card's name without its brand or memory: `NVIDIA H100 80GB HBM3` is `H100`."""
    words = short_name(name).replace("-", " ").split()
    return " ".join(word for word in words if not word.endswith("0GB") and not word.startswith("HBM")) or name


def count(number: int, noun: str) -> str:
    """A number with its noun: `1 process`, `2 processes`."""
    return f"{number:,} {noun}{'' if number == 1 else 'es' if noun.endswith('s') else 's'}"


def consecutive_runs(numbers: Iterable[int]) -> list[list[int]]:
    """Sorted numbers, cut wherever one is missing: `[[0, 1, 2], [6]]`."""
    places = itertools.count()
    return [list(run) for _, run in itertools.groupby(numbers, lambda number: number - next(places))]


def number_ranges(numbers: Iterable[int]) -> str:
    """Sorted numbers as `0-3,6`."""
    return ",".join(
        f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in consecutive_runs(numbers)
    )


def aligned(rows: Sequence[Sequence[str]], left: Container[int] = ()) -> list[list[str]]:
    """Each cell padded to its column's width. The columns in `left` are flush left, the rest flush right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        [cell.ljust(widths[n]) if n in left else cell.rjust(widths[n]) for n, cell in enumerate(row)]
        for row in rows
    ]


def capitalised(text: str) -> str:
    """A message as the start of a sentence. Unlike `str.capitalize`, it leaves the rest as it is."""
    return text[:1].upper() + text[1:]
