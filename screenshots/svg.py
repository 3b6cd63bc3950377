"""A terminal's picture as SVG. Blocks, lines and braille are drawn as shapes, so no font can break them."""

import itertools
from collections import defaultdict
from html import escape

from pyte.graphics import FG_BG_256

CELL_W, CELL_H, MARGIN = 8, 16, 12
# Each colour on a dark terminal and on a light one.
COLOURS = {
    "background": ("#14171c", "#ffffff"),
    "default": ("#d4d9e1", "#24292f"),
    "red": ("#f0717a", "#cd3131"),
    "green": ("#7fcf8a", "#00913a"),
    "brown": ("#e5c07b", "#949800"),
    "blue": ("#61a8ef", "#0451a5"),
    "magenta": ("#c98be6", "#bc05bc"),
    "cyan": ("#56c2cf", "#0598bc"),
    "brightblack": ("#4b5360", "#a0a7b0"),
    "black": ("#14171c", "#000000"),
}
DARK, LIGHT = ({name: shades[side] for name, shades in COLOURS.items()} for side in (0, 1))
FROM_256 = dict(zip([*FG_BG_256[1:7], FG_BG_256[8], FG_BG_256[0]], list(COLOURS)[2:], strict=True))
# The characters that have each arm of a line: across, upright, left, right, up, down.
ARMS = {
    "─━┬┴┼": (0, 8, 8, 1),
    "│├┤┼": (4, 0, 1, 16),
    "┐┘╮╯┤": (0, 8, 5, 1),
    "┌└╭╰├": (4, 8, 4, 1),
    "└┘╰╯┴": (4, 0, 1, 9),
    "┌┐╭╮┬": (4, 8, 1, 8),
}
BRAILLE_DOTS = [(0, 0), (0, 1), (0, 2), (1, 0), (1, 1), (1, 2), (0, 3), (1, 3)]


def rectangles(character):
    """The shapes of a character within its cell, as x, y, width and height. None if it is text."""
    code = ord(character[:1] or " ")
    if 0x2581 <= code <= 0x2588:
        height = (code - 0x2580) * CELL_H // 8
        return [(0, CELL_H - height, CELL_W, height)]
    if character in ("▌", "■"):
        return [(0, 0, 4, CELL_H) if character == "▌" else (0, 4, 7, 8)]
    if 0x2800 <= code <= 0x28FF:
        return [(1 + 4 * x, 1 + 4 * y, 2, 2) for bit, (x, y) in enumerate(BRAILLE_DOTS) if code >> bit & 1]
    return [arm for having, arm in ARMS.items() if character and character in having] or None


def _colour(name, palette, default):
    """pyte names the terminal's own colours, and gives the others in hexadecimal."""
    if name == "default":
        return palette[default]
    return palette.get(FROM_256.get(name, name).removeprefix("bright" * (name != "brightblack")), f"#{name}")


def to_svg(screen, palette=DARK):
    """`screen` is a pyte screen."""
    backdrops, texts, paths = [], [], defaultdict(list)
    page = _colour(screen.buffer[0][0].bg, palette, "background")
    for y in range(screen.lines):
        row, top = [screen.buffer[y][x] for x in range(screen.columns)], y * CELL_H
        x = 0
        for (_, shapes), group in itertools.groupby(row, lambda cell: (cell[1:], rectangles(cell.data))):
            cells = list(group)
            cell, left, width = cells[0], x * CELL_W, len(cells) * CELL_W
            x += len(cells)
            colour, ground = _colour(cell.fg, palette, "default"), _colour(cell.bg, palette, "background")
            if cell.reverse:
                colour, ground = ground, colour
            if ground != page:
                backdrops.append(
                    f'<rect x="{left}" y="{top}" width="{width}" height="{CELL_H}" fill="{ground}" '
                    'shape-rendering="crispEdges"/>'
                )
            paint = f'fill="{colour}"' + ' opacity=".55"' * cell.italics
            for dx, dy, w, h in shapes or ():
                # One dashed line stands for the same shape in each cell of the run.
                dashes = f' stroke-dasharray="{w} {CELL_W - w}"' * (w < CELL_W)
                pen = f'{paint.replace("fill", "stroke")} stroke-width="{h}"{dashes}'
                paths[pen].append(f"M{left + dx} {top + dy + h / 2:g}h{width - CELL_W + w}")
            letters = [(left + n * CELL_W, cell.data) for n, cell in enumerate(cells) if cell.data.strip()]
            if shapes is None and letters:
                weight = ' font-weight="bold"' * cell.bold
                spans = "".join(f'<tspan x="{at}">{escape(word)}</tspan>' for at, word in _words(letters))
                texts.append(f'<text y="{top + 12}" {paint}{weight}>{spans}</text>')
    width, height = screen.columns * CELL_W + 2 * MARGIN, screen.lines * CELL_H + 2 * MARGIN
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}">',
            f'<rect width="{width}" height="{height}" rx="8" fill="{page}"/>',
            f'<g transform="translate({MARGIN} {MARGIN})" font-size="13.3" '
            'font-family="DejaVu Sans Mono,Menlo,Consolas,monospace">',
            *backdrops,
            *(
                f'<path {paint} shape-rendering="crispEdges" d="{"".join(path)}"/>'
                for paint, path in paths.items()
            ),
            *texts,
            "</g></svg>\n",
        ]
    )


def _words(letters):
    """Each word is placed by itself, so a font of another width cannot shift the columns."""
    for _, word in itertools.groupby(enumerate(letters), lambda item: item[1][0] - item[0] * CELL_W):
        places, characters = zip(*(letter for _, letter in word), strict=True)
        yield places[0], "".join(characters)
