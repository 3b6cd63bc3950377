"""Turns a screenful of lines into the fewest bytes that change the terminal's picture into it."""

import itertools
import operator
from collections.abc import Iterable, Iterator, Sequence

from gputop.ui.lines import Line, cells, crop
from gputop.ui.theme import COLOURS, PLAIN

_ATTRIBUTES = {"bold": "1", "dim": "2", "reverse": "7"}
_COLOURS = {name: str(31 + number) for number, name in enumerate(COLOURS)}
_CLEAR = "\x1b[m\x1b[H\x1b[2J"
_CHEAPER_TO_REWRITE = 4  # cells; moving the cursor over more takes fewer bytes
# The cells of a row, and a character for each that stands for its pen.
_Row = tuple[Sequence[str], str]


class _PenCodes(dict[str, str]):
    """Gives each pen a one-character code, so that a row's pens compare as one string."""

    def __init__(self, colour: bool) -> None:
        self._words = _ATTRIBUTES | _COLOURS if colour else _ATTRIBUTES
        self.escapes: dict[str, str] = {}

    def __missing__(self, pen: str) -> str:
        code = self[pen] = chr(len(self))
        numbers = "".join(f";{self._words[word]}" for word in pen.split() if word in self._words)
        self.escapes[code] = f"\x1b[0{numbers}m" if numbers else "\x1b[m"
        return code


class Painter:
    def __init__(self, colour: bool) -> None:
        self._codes = _PenCodes(colour)
        self._size = (0, 0)
        self._lines: list[Line] = []
        self._rows: list[_Row] = []
        self._pen = self._codes[PLAIN]

    def forget(self) -> None:
        """The terminal's picture is no longer known, so the next frame is sent whole."""
        self._size = (0, 0)

    def frame(self, lines: Sequence[Line], width: int) -> str:
        out: list[str] = []
        if self._size != (width, len(lines)):
            self._size, self._pen = (width, len(lines)), self._codes[PLAIN]
            self._lines = [[] for _ in lines]
            self._rows = [(" " * width, self._pen * width)] * len(lines)
            out.append(_CLEAR)
        for y, line in enumerate(lines):
            if line != self._lines[y]:
                row = self._flatten(line, width)
                self._patch(y, self._rows[y], row, out)
                self._lines[y], self._rows[y] = line, row
        if self._pen != self._codes[PLAIN]:  # so that the terminal is left plain even by kill -9
            self._pen = self._codes[PLAIN]
            out.append(self._codes.escapes[self._pen])
        return "".join(out)

    def _flatten(self, line: Line, width: int) -> _Row:
        codes = self._codes
        split = cells("".join([text for text, _ in line]))
        if isinstance(split, str):
            pens = "".join([codes[pen] * len(text) for text, pen in line])
            return split[:width].ljust(width), pens[:width].ljust(width, codes[PLAIN])
        runs = [(cells(text), codes[pen]) for text, pen in crop(line, 0, width)]
        pens = "".join(code * len(part) for part, code in runs)
        split = [cell for part, _ in runs for cell in part] + [" "] * width
        return split[:width], pens[:width].ljust(width, codes[PLAIN])

    def _patch(self, y: int, old: _Row, new: _Row, out: list[str]) -> None:
        text, pens = new
        differs = map(operator.ne, old[0], text)
        if old[1] != pens:
            differs = map(operator.or_, differs, map(operator.ne, old[1], pens))
        cursor = None
        for start, stop in _stretches(itertools.compress(itertools.count(), differs), text):
            out.append(f"\x1b[{y + 1};{start + 1}H" if cursor is None else f"\x1b[{start - cursor}C")
            while start < stop:
                pen = pens[start]
                end = stop - len(pens[start:stop].lstrip(pen))
                if pen != self._pen:
                    self._pen = pen
                    out.append(self._codes.escapes[pen])
                out.append("".join(text[start:end]))
                start = end
            # A terminal may disagree with us on a wide character, so do not count on where it left off.
            cursor = stop if isinstance(text, str) else None


def _stretches(changed: Iterable[int], text: Sequence[str]) -> Iterator[tuple[int, int]]:
    """Groups changed cells that lie close together. Both halves of a wide character go together."""
    start = stop = -1
    for x in changed:
        if x - stop > _CHEAPER_TO_REWRITE or start < 0:
            if start >= 0:
                yield start, stop
            start = x if text[x] else x - 1
        stop = x + 1 if x + 1 == len(text) or text[x + 1] else x + 2
    if start >= 0:
        yield start, stop
