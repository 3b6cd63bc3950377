"""Styled lines: what our widgets draw. They are plain data, so nothing in them is ever read as markup."""

import re
import textwrap
from collections.abc import Sequence

from rich.cells import cell_len, split_graphemes

from gputop.formatting.terminal import STAND_INS
from gputop.ui.theme import FAINT, PLAIN

Run = tuple[str, str]  # text and pen
Line = list[Run]

# Anything but Latin-1, punctuation, arrows, boxes, blocks and braille may not take exactly one cell.
_UNCERTAIN_WIDTH = re.compile("[^\x20-\xac\xb0-\xff–…≥←-↙⏎─-●⠀-⣿]")
_WORD_START = re.compile(r"[ =/](?=\S)")
_LEAST_PIECE = 8  # cells of a long word that are worth showing
_WELL_FILLED = 2 / 3


def cells(text: str) -> Sequence[str]:
    """One item a terminal cell. A wide character is followed by an empty one."""
    if text.isascii() or not _UNCERTAIN_WIDTH.search(text):
        return text
    split: list[str] = []
    for start, end, size in split_graphemes(text)[0]:
        if size:
            split += [text[start:end]] + [""] * (size - 1)
    return split


def text_width(text: str) -> int:
    return len(text) if text.isascii() or not _UNCERTAIN_WIDTH.search(text) else cell_len(text)


def line_width(line: Line) -> int:
    return text_width(plain(line))


def plain(line: Line) -> str:
    return "".join([text for text, _ in line])


def cut(text: str, start: int, stop: int) -> str:
    """The cells from `start` up to `stop`. Half a wide character becomes a space."""
    split = cells(text)
    if isinstance(split, str):
        return split[start:stop]
    part = list(split[start:stop])
    if part and stop < len(split) and not split[stop]:
        part[-1] = " "
    if part and not part[0]:
        part[0] = " "
    return "".join(part)


def clip(text: str, width: int) -> str:
    """At most `width` cells, losing the end."""
    return text if text_width(text) <= width else cut(text, 0, max(width - 1, 0)) + "…"[:width]


def squeeze(text: str, width: int) -> str:
    """At most `width` cells, losing the middle."""
    size = text_width(text)
    if size <= width or width < 8:
        return clip(text, width)
    tail = (width - 1) * 2 // 5
    return f"{cut(text, 0, width - 1 - tail)}…{cut(text, size - tail, size)}"


def squeeze_words(text: str, width: int) -> str:
    """At most `width` cells, losing whole words from the middle, unless that would waste much of the room."""
    kept = _without_middle_words(text, width)
    return kept if text_width(kept) >= _WELL_FILLED * width else squeeze(text, width)


def _without_middle_words(text: str, width: int) -> str:
    size, first = text_width(text), text.partition(" ")[0]
    if size <= width:
        return text
    if text_width(first) > width:
        return squeeze(first, width)
    head = cut(text, 0, width // 2 + 1).rpartition(" ")[0] or first
    if (room := width - text_width(head) - 2) <= 0:
        return f"{head}…" if text_width(head) < width else head
    end = cut(text, size - room - 1, size)
    if start := _WORD_START.search(end):
        return f"{head} …{end[start.end() :]}"
    return f"{head} …{cut(end, 1, room + 1) if room >= _LEAST_PIECE else ''}"


def clip_words(text: str, width: int) -> str:
    """At most `width` cells, losing whole words from the end where one would be left."""
    if text_width(text) <= width:
        return text
    kept = cut(text, 0, width).rpartition(" ")[0].rstrip(" ,;:")
    return f"{kept}…" if kept.strip() else clip(text, width)


def crop(line: Line, start: int, stop: int) -> Line:
    """Exactly the cells from `start` up to `stop`, padded with spaces."""
    if not start and (spare := stop - line_width(line)) >= 0:
        return [*line, (" " * spare, PLAIN)] if spare else [*line]
    cropped: Line = []
    at = 0
    for text, pen in line:
        size = text_width(text)
        if at + size > start and at < stop:
            whole = at >= start and at + size <= stop
            cropped.append((text if whole else cut(text, max(start - at, 0), stop - at), pen))
        at += size
    if at < stop:
        cropped.append((" " * (stop - max(at, start)), PLAIN))
    return cropped


def merged(line: Line) -> Line:
    """The same line in fewer runs, since each costs as much to render as the next, however short."""
    runs: Line = []
    joined, joined_pen = "", PLAIN
    for text, pen in line:
        if text and pen != joined_pen:
            runs.append((joined, joined_pen))
            joined, joined_pen = "", pen
        joined += text
    return [*runs, (joined, joined_pen)]


def spread(left: Line, right: Line, width: int) -> Line:
    """`left`, and `right` against the far edge. `right` wins where they meet."""
    return crop(left, 0, max(width - line_width(right), 0)) + right


def wrap(text: str, width: int, pen: str = PLAIN, indent: str = "") -> list[Line]:
    room = max(width - len(indent), 2)
    rows = [row for part in text.split("\n") for row in textwrap.wrap(part, room, break_on_hyphens=False)]
    # textwrap counts characters, so a row of wide ones needs cutting again.
    return [[(indent + piece, pen)] for row in rows for piece in _pieces(row, room)]


def _pieces(text: str, width: int) -> list[str]:
    split, pieces, at = cells(text), [], 0
    while at < len(split):
        end = at + width - (at + width < len(split) and not split[at + width])
        pieces.append("".join(split[at:end]))
        at = end
    return pieces


def side_by_side(blocks: Sequence[Sequence[Line]], width: int, gap: int = 2) -> list[Line]:
    """Blocks of lines next to each other, each `width` cells wide."""
    rows: list[Line] = [[] for _ in range(max(map(len, blocks), default=0))]
    for block in blocks:
        for y, row in enumerate(rows):
            row += crop(block[y] if y < len(block) else [], 0, width + gap)
    return rows


def entry(
    label: str, text: str, width: int, pen: str = PLAIN, label_pen: str = FAINT, label_width: int = 18
) -> list[Line]:
    """A label, and text that wraps beside it."""
    lines = wrap(text, width - label_width - 1, pen) or [[]]
    return [[(f"{'' if n else label:<{label_width}} ", label_pen), *line] for n, line in enumerate(lines)]


def to_ascii(text: str) -> str:
    if text.isascii():
        return text
    return "".join(cell if cell and cell.isascii() else "?" for cell in cells(text.translate(STAND_INS)))
