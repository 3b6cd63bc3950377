"""What the pens look like in each theme. Each colour is also a TCSS variable, such as `$pen-red`."""

import functools
from collections.abc import Iterable, Mapping

from rich.segment import Segment
from rich.style import Style
from textual.color import Color
from textual.content import Content
from textual.filter import LineFilter
from textual.theme import Theme

from gputop.ui.lines import Line, to_ascii

_HUES = {"red": 355, "yellow": 42, "green": 115, "cyan": 180, "blue": 215, "magenta": 295}
_NEAR_HUE = 30
_BRIGHTEST_ON_LIGHT = 0.38
_ATTRIBUTES = ("bold", "dim", "reverse")

# The default. It paints no background and names the terminal's own colours, so it suits dark and light.
TERMINAL = Theme(
    name="terminal",
    ansi=True,
    primary="ansi_cyan",
    secondary="ansi_blue",
    accent="ansi_magenta",
    warning="ansi_yellow",
    error="ansi_red",
    success="ansi_green",
    **dict.fromkeys(("foreground", "background", "surface", "panel", "boost"), "ansi_default"),  # type: ignore[arg-type]
    variables={
        "ansi-background": "ansi_default",
        "ansi-foreground": "ansi_default",
        "border": "ansi_cyan",
        "border-blurred": "ansi_bright_black",
        "block-cursor-background": "ansi_default",
        "block-cursor-text-style": "reverse",
        "footer-key-foreground": "ansi_cyan",
        "input-selection-background": "ansi_default",
        "input-selection-foreground": "ansi_cyan",
        "scrollbar": "ansi_bright_black",
    },
)


def pen_variables(theme: Theme, variables: Mapping[str, str]) -> dict[str, str]:
    if theme.ansi:
        colours = {name: f"ansi_{name}" for name in _HUES} | {
            "accent": "ansi_cyan",
            "frame": "ansi_bright_black",
        }
    else:
        roles = ("error", "warning", "success", "primary", "secondary", "accent")
        own = [Color.parse(variables[role]) for role in roles]
        background, foreground = (Color.parse(variables[role]) for role in ("background", "foreground"))
        colours = {name: _of_hue(hue, own, theme.dark).hex for name, hue in _HUES.items()}
        colours["accent"] = _legible(own[3], theme.dark).hex
        colours["frame"] = background.blend(foreground, 0.3, 1).hex
    return {f"pen-{name}": colour for name, colour in colours.items()}


def _of_hue(hue: int, own: list[Color], dark: bool) -> Color:
    """The theme's own colour of about that hue, or else one as vivid as its others: red must stay red."""

    def distance(colour: Color, hue: int = hue) -> float:
        return abs((colour.hsl.h * 360 - hue + 180) % 360 - 180)

    nearest = min(own, key=distance)
    suits_another = any(distance(nearest, other) < distance(nearest) for other in _HUES.values())
    if distance(nearest) > _NEAR_HUE or nearest.hsl.s < 0.2 or suits_another:
        saturation, lightness = (sum(colour.hsl[part] for colour in own) / len(own) for part in (1, 2))
        nearest = Color.from_hsl(hue / 360, max(0.35, 0.75 * saturation), lightness)
    return _legible(nearest, dark)


def _legible(colour: Color, dark: bool) -> Color:
    hue, saturation, lightness = colour.hsl
    if dark:
        return Color.from_hsl(hue, saturation, max(lightness, 0.55))
    # At one lightness, yellow and cyan are far brighter than blue, and would fade into a light page.
    lightness = min(lightness, 0.42)
    brightness = max(Color.from_hsl(hue, saturation, lightness).brightness, _BRIGHTEST_ON_LIGHT)
    return Color.from_hsl(hue, saturation, lightness * _BRIGHTEST_ON_LIGHT / brightness)


class Inks(dict[str, Style]):
    """The style of each pen in one theme, on a widget whose own style is `base`."""

    def __init__(self, variables: Mapping[str, str], base: Style) -> None:
        self._variables, self._base = variables, base

    def __missing__(self, pen: str) -> Style:
        style, colour = self._base, None
        for word in pen.split():
            if word in _ATTRIBUTES:
                style += Style.parse(word)
            elif word.startswith("on-"):
                style += Style.from_color(bgcolor=Color.parse(self._variables[f"pen-{word[3:]}"]).rich_color)
            elif not word.endswith("%"):
                colour = Color.parse(self._variables[f"pen-{word}"])
            elif colour and colour.ansi is None:
                colour = Color.parse(self._variables["background"]).blend(colour, int(word[:-1]) / 100, 1)
        style = self[pen] = style + Style.from_color(colour.rich_color) if colour else style
        return style


def content(lines: Iterable[Line]) -> Content:
    """Lines for a stock widget or a border. Nothing in them is read as markup."""
    return Content("\n").join(
        Content.assemble(*((text, _textual_style(pen)) for text, pen in line if text)) for line in lines
    )


@functools.cache
def _textual_style(pen: str) -> str:
    words = [
        word if word in _ATTRIBUTES else f"$pen-{word}" for word in pen.split() if not word.endswith("%")
    ]
    return " ".join(words)


class _AsciiOnly(LineFilter):
    """A filter that puts an ASCII stand-in in place of every other character."""

    def apply(self, segments: list[Segment], background: Color) -> list[Segment]:
        return [Segment(to_ascii(text), style) for text, style, _ in segments]


ASCII_ONLY = _AsciiOnly()
