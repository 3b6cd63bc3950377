"""Keeps the picture that Textual's frames paint, and works out the fewest bytes that show it.

A frame holds only cursor moves, newlines, text, and runs of the form `ESC[...m` text `ESC[0m`.
"""

import functools
import itertools
import operator
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from gputop.ui.lines import cells

_MOVE = re.compile(r"\x1b\[(\d+);(\d+)H")
_STYLE = re.compile(r"\x1b\[([\d;]*)m")
_LINK = re.compile(r"\x1b\]8;.*?\x1b\\")
_PARAMETER = re.compile(r"[34]8;5;\d+|[34]8;2;\d+;\d+;\d+|\d+")
_FOREGROUND, _BACKGROUND = re.compile(r"3\d|9\d"), re.compile(r"4\d|10\d")
_CLEAR = "\x1b[m\x1b[H\x1b[2J"
_CHEAPER_TO_REWRITE = 4  # cells; moving the cursor over more takes fewer bytes
_PLAIN = "\0"
# The cells of a row, and a character for each that stands for its style.
Cells = tuple[Sequence[str], str]
_EMPTY: Cells = ("", "")

# Each style that has been seen, as attributes, foreground and background. Its code is its place here.
_styles = [("", "39", "49")]


def is_frame(text: str) -> bool:
    return bool(_MOVE.match(text))


def paint(picture: dict[int, Cells], frame: str) -> None:
    """Applies one of Textual's frames, which may cover any part of the screen, to rows by number."""
    parts = _MOVE.split(frame)
    for row, column, text in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
        new, codes = _parse(text)
        if codes:
            y, start = int(row) - 1, int(column) - 1
            old, old_codes = picture.get(y, _EMPTY)
            stop = start + len(codes)
            codes = old_codes[:start].ljust(start, _PLAIN) + codes + old_codes[stop:]
            picture[y] = _joined([old[:start], " " * (start - len(old)), new, old[stop:]]), codes


def _joined(pieces: Sequence[Sequence[str]]) -> Sequence[str]:
    """Text where each character is one cell, and otherwise a list of cells."""
    if all(isinstance(piece, str) for piece in pieces):
        return "".join(map(str, pieces))
    split = [cell for piece in pieces for cell in piece]
    return "".join(split) if all(len(cell) == 1 for cell in split) else split


@functools.lru_cache(maxsize=256)
def _parse(text: str) -> Cells:
    parts = _STYLE.split(_LINK.sub("", text).rstrip("\n"))
    texts, styles = parts[::2], ["0", *parts[1::2]]
    split = cells("".join(texts))
    runs: Sequence[Sequence[str]] = texts if isinstance(split, str) else [cells(run) for run in texts]
    codes = "".join([_code(style) * len(run) for style, run in zip(styles, runs, strict=True) if run])
    return split if isinstance(split, str) else _joined(runs), codes


@functools.cache
def _code(parameters: str) -> str:
    attributes, foreground, background = [], "39", "49"
    for parameter in _PARAMETER.findall(parameters):
        if _FOREGROUND.match(parameter):
            foreground = parameter
        elif _BACKGROUND.match(parameter):
            background = parameter
        elif parameter != "0":
            attributes.append(parameter)
    style = (";".join(attributes), foreground, background)
    if style not in _styles:
        _styles.append(style)
    return chr(_styles.index(style))


@functools.lru_cache(maxsize=4096)
def _switch(old_code: str, new_code: str) -> str:
    """The escape sequence from one style to another. Only a reset turns attributes off everywhere."""
    if new_code == _PLAIN:
        return "\x1b[m"
    old, new = _styles[ord(old_code)], _styles[ord(new_code)]
    reset = bool(old[0]) and old[0] != new[0]
    changes = [part for part, before in zip(new, _styles[0] if reset else old, strict=True) if part != before]
    return f"\x1b[{';'.join(['0', *changes] if reset else changes)}m"


class Painter:
    """What the terminal shows now, from which it works out the bytes for the next picture."""

    def __init__(self) -> None:
        self._size = (0, 0)
        self._shown: list[Cells] = []
        self._code = _PLAIN

    def forget(self) -> None:
        """The terminal's picture is no longer known, so the next one is sent whole."""
        self._size = (0, 0)

    def changes(self, picture: Mapping[int, Cells], width: int, height: int) -> str:
        out: list[str] = []
        if self._size != (width, height):
            self._size, self._code = (width, height), _PLAIN
            self._shown = [_fitted(_EMPTY, width)] * height
            out.append(_CLEAR)
        for y, shown in enumerate(self._shown):
            wanted = _fitted(picture.get(y, _EMPTY), width)
            if wanted != shown:
                self._patch(y, shown, wanted, out)
                self._shown[y] = wanted
        if self._code != _PLAIN:  # so that the terminal is left plain even by kill -9
            out.append(_switch(self._code, _PLAIN))
            self._code = _PLAIN
        return "".join(out)

    def _patch(self, y: int, old: Cells, new: Cells, out: list[str]) -> None:
        text, codes = new
        differs = map(operator.ne, old[0], text)
        if old[1] != codes:
            differs = map(operator.or_, differs, map(operator.ne, old[1], codes))
        cursor = None
        for start, stop in _stretches(itertools.compress(itertools.count(), differs), text):
            out.append(f"\x1b[{y + 1};{start + 1}H" if cursor is None else f"\x1b[{start - cursor}C")
            while start < stop:
                code = codes[start]
                end = stop - len(codes[start:stop].lstrip(code))
                if code != self._code:
                    out.append(_switch(self._code, code))
                    self._code = code
                out.append("".join(text[start:end]))
                start = end
            # A terminal may disagree with us on a wide character, so do not count on where it left off.
            cursor = stop if isinstance(text, str) else None


def _fitted(row: Cells, width: int) -> Cells:
    text, codes = row
    if len(codes) == width:
        return row
    return _joined([text[:width], " " * (width - len(codes))]), codes[:width].ljust(width, _PLAIN)


def _stretches(changed: Iterable[int], text: Sequence[str]) -> Iterator[tuple[int, int]]:
    """Groups changed cells that lie close together. Both halves of a wide character go together."""
    start = stop = -1
    for x in changed:
        if x - stop > _CHEAPER_TO_REWRITE or start < 0:
            if start >= 0:
                yield start, stop
            start = x if text[x] or not x else x - 1
        stop = x + 1 if x + 1 == len(text) or text[x + 1] else x + 2
    if start >= 0:
        yield start, stop
