"""The pens that widgets draw with. colours.py says what each looks like in each theme."""

from typing import Any

from gputop import states

# A pen is any of bold, dim and reverse, one colour, and perhaps its strength, as in "bold blue 60%".
# "on-red" adds a background.
PLAIN = ""
STRONG = "bold"
FAINT = "dim"
FRAME = "frame"
ACCENT = "bold accent"
SELECTED = "reverse"
GOOD = "green"
WARNING = "bold yellow"
ALARM = "bold red"
BADGE = "bold reverse magenta"
LOCKED = "bold magenta"
MINE = "bold cyan"
ACTIVITY = "green"
MEMORY = "blue"
POWER = "yellow"


def state_pen(state: str) -> str:
    return states.named(state).style


def shaded(pen: str, share: float) -> str:
    """A step of a gradient from faint, at 0, to the pen's full colour, at 1. It needs a true-colour theme."""
    return f"{pen} {50 + 10 * round(5 * share)}%"


def over(colour: str, background: str) -> str:
    return f"{colour} on-{background}"


def uses_letters(app: Any) -> bool:
    """Whether letters must tell apart what colours and blocks otherwise do."""
    return bool(app.no_color or app.ascii_only)
