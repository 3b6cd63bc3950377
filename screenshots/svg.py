"""A terminal's picture as SVG. Blocks, lines and braille are drawn as shapes, so no font can break them."""

import itertools
from collections import defaultdict
from html import escape

CELL_W, CELL_H, MARGIN = 8, 16, 12
NAMES = ("background", "default", "red", "green", "brown", "blue", "magenta", "cyan")
DARK = dict(
    zip(
        NAMES,
        ["#14171c", "#d4d9e1", "#f0717a", "#7fcf8a", "#e5c07b", "#61a8ef", "#c98be6", "#56c2cf"],
        strict=True,
    )
)
LIGHT = dict(
    zip(
        NAMES,
        ["#ffffff", "#24292f", "#cd3131", "#00913a", "#949800", "#0451a5", "#bc05bc", "#0598bc"],
        strict=True,
    )
)
# The arms of each line-drawing character: left, right, up, down.
ARMS = dict(
    zip(
        "─━│┌┐└┘╭╮╰╯├┤┬┴┼",
        [
            "lr",
            "lr",
            "ud",
            "rd",
            "ld",
            "ru",
            "lu",
            "rd",
            "ld",
            "ru",
            "lu",
            "rud",
            "lud",
            "lrd",
            "lru",
            "lrud",
        ],
        strict=True,
    )
)
BRAILLE_DOTS = [(0, 0), (0, 1), (0, 2), (1, 0), (1, 1), (1, 2), (0, 3), (1, 3)]


def rectangles(character):
    """The shapes of a character within its cell, as x, y, width and height. None if it is text."""
    code = ord(character[:1] or " ")
    if 0x2581 <= code <= 0x2588:
        height = (code - 0x2580) * CELL_H // 8
        return [(0, CELL_H - height, CELL_W, height)]
    if 0x2589 <= code <= 0x258F:
        return [(0, 0, 0x2590 - code, CELL_H)]
    if 0x2800 <= code <= 0x28FF:
        return [(1 + 4 * x, 1 + 4 * y, 2, 2) for bit, (x, y) in enumerate(BRAILLE_DOTS) if code >> bit & 1]
    if character in ARMS:
        arms = ARMS[character].replace("lr", "H").replace("ud", "V")
        shapes = {"H": (0, 8, 8, 1), "V": (4, 0, 1, 16), "l": (0, 8, 5, 1), "r": (4, 8, 4, 1)}
        return [(shapes | {"u": (4, 0, 1, 9), "d": (4, 8, 1, 8)})[arm] for arm in arms]
    return None


def to_svg(screen, palette=DARK):
    """`screen` is a pyte screen."""
    backdrops, texts, paths = [], [], defaultdict(list)
    for y in range(screen.lines):
        row, top = [screen.buffer[y][x] for x in range(screen.columns)], y * CELL_H
        x = 0
        for (_, shapes), group in itertools.groupby(row, lambda cell: (cell[1:], rectangles(cell.data))):
            cells = list(group)
            cell, left, width = cells[0], x * CELL_W, len(cells) * CELL_W
            x += len(cells)
            colour = palette.get(cell.fg, palette["default"])
            if cell.reverse:
                backdrops.append(
                    f'<rect x="{left}" y="{top}" width="{width}" height="{CELL_H}" fill="{colour}"/>'
                )
                colour = palette["background"]
            paint = f'fill="{colour}"' + ' opacity=".55"' * cell.italics
            for dx, dy, w, h in shapes or ():
                pieces = (
                    [(left, width)]
                    if w == CELL_W
                    else [(at + dx, w) for at in range(left, left + width, CELL_W)]
                )
                paths[paint] += [f"M{at} {top + dy}h{size}v{h}h-{size}z" for at, size in pieces]
            letters = [(left + n * CELL_W, cell.data) for n, cell in enumerate(cells) if cell.data.strip()]
            if shapes is None and letters:
                weight = ' font-weight="bold"' * cell.bold
                spans = "".join(f'<tspan x="{at}">{escape(word)}</tspan>' for at, word in _words(letters))
                texts.append(f'<text y="{top + 12}" {paint}{weight}>{spans}</text>')
    width, height = screen.columns * CELL_W + 2 * MARGIN, screen.lines * CELL_H + 2 * MARGIN
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" height="{height}">',
            f'<rect width="{width}" height="{height}" rx="8" fill="{palette["background"]}"/>',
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
