"""Pens and glyphs. Only the terminal's own colours are used, so light and 16-colour terminals work."""

# A pen is a Rich style: any of bold, dim and reverse, and one colour.
PLAIN = ""
STRONG = "bold"
FAINT = "dim"
ACCENT = "bold cyan"
SELECTED = "reverse"
GOOD = "green"
WARNING = "bold yellow"
ALARM = "bold red"
BADGE = "bold reverse magenta"
LOCKED = "bold magenta"
ACTIVITY = "green"
MEMORY = "blue"
POWER = "yellow"

COLOURS = ("red", "green", "yellow", "blue", "magenta", "cyan")

_STATE_PENS = {
    "lost": "bold reverse red",
    "fault": "bold reverse red",
    "hot": ALARM,
    "stalled": ALARM,
    "light": "yellow",
    "busy": GOOD,
    "parked": "magenta",
    "free": "cyan",
}


def state_pen(state: str) -> str:
    return _STATE_PENS.get(state, FAINT)


_STAND_INS = {
    "▁▂▃▄▅▆▇■": "_.-=+*#|",
    "⣀⣤⣶⣿": "_.::",
    "─━│┌┐└┘╭╮╰╯├┤┬┴┼": "-=|+++++++++++++",
    "–…≥×°·●▸▾▴↗↑↓←→": "-~>x .o>v^+^v<>",
}
# Each glyph that we draw has a stand-in of the same width.
ASCII = {
    **dict.fromkeys(range(0x2801, 0x2900), "*"),
    **{
        ord(glyph): plain
        for glyphs, plains in _STAND_INS.items()
        for glyph, plain in zip(glyphs, plains, strict=True)
    },
}
