"""The settings of the clock dialog, and the row that each is set in."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from textual.app import ComposeResult
from textual.containers import HorizontalGroup
from textual.widgets import Input, Label

from gputop.control.settings import KNOBS, Capabilities, Refusal, Settings, stepped
from gputop.model import Gpu
from gputop.ui import theme
from gputop.ui.lines import Line, clip
from gputop.ui.widgets.panel import TextPanel

_POWER_STEP_W = 10
_FAR_STEPS = 10  # as PgUp and PgDn are bound
_CHARACTERS = "0123456789-"


class Knob(NamedTuple):
    """A setting of a card, and the values that it can take."""

    name: str  # a key of KNOBS
    label: str
    unit: str
    steps: Sequence[int]
    impossible: str | None

    def settings(self, low: int, high: int) -> Settings:
        return Settings(**dict(zip(KNOBS[self.name], (low, high), strict=False)))

    def hint(self) -> str:
        """How to change it, with the size of the coarse step."""
        far = self.steps[-1] - stepped(self.steps, self.steps[-1], -_FAR_STEPS)
        typed = "a number, or a range: 900-1410" if self.name == "clock" else "a number"
        return f"PgUp and PgDn move {far} {self.unit}. Or type {typed}."

    def shared_with(self, theirs: "Knob", gpu: Gpu) -> "Knob":
        if self.impossible:
            return self
        if theirs.impossible:
            return self._replace(impossible=f"GPU {gpu.index}: {theirs.impossible}")
        steps = [step for step in self.steps if theirs.steps[0] <= step <= theirs.steps[-1]]
        return self._replace(steps=steps, impossible=None if steps else "no value suits every card")


class ValueField(Input):
    """Takes only `characters`, and leaves every other key to the dialog."""

    def __init__(self, characters: str, value: str = "", longest: int = 11) -> None:
        super().__init__(value, compact=True, restrict=f"[{re.escape(characters)}]*", max_length=longest)
        self.cursor_blink, self._characters = False, characters

    def check_consume_key(self, key: str, character: str | None) -> bool:
        return character is not None and character in self._characters


class KnobRow(HorizontalGroup):
    """A label, a slider that shows the value within its range, and the field to type it in."""

    DEFAULT_CSS = """
    KnobRow {
        .name { width: 14; }
        &:focus-within .name { color: $pen-accent; text-style: bold; }
        TextPanel { width: 1fr; }
        ValueField { width: 12; }
        .unit { width: 5; }
    }
    """

    def __init__(self, knob: Knob) -> None:
        super().__init__()
        self.knob = knob
        self.touched = False  # only what the user has touched is set
        self.field = ValueField(_CHARACTERS)
        self._slider, self._unit = TextPanel(self._track), Label(classes="unit")

    def compose(self) -> ComposeResult:
        yield from (Label(self.knob.label, classes="name"), self._slider, self.field, self._unit)

    def offer(self, knob: Knob, start: float | None) -> None:
        """With no `start`, it starts at its top step."""
        self.knob = knob
        self.field.display = self._unit.display = not knob.impossible
        if not (knob.impossible or self.touched):
            self._set(f"{min(max(start or math.inf, knob.steps[0]), knob.steps[-1]):.0f}")

    def step_to(self, text: str) -> None:
        self.touched = True
        self._set(text)

    def _set(self, text: str) -> None:
        with self.prevent(Input.Changed):
            self.field.value = text
        self.field.select_all()  # so that typing replaces it
        self.redraw()

    def on_input_changed(self) -> None:
        self.touched = True
        self.redraw()

    def redraw(self) -> None:
        if (unit := f"{self.knob.unit:<3} {'*' if self.touched else ''}") != self._unit.content:
            self._unit.update(unit, layout=False)
        self._slider.redraw()

    def _track(self, width: int) -> list[Line]:
        if self.knob.impossible:
            return [[(clip(self.knob.impossible, width), theme.FAINT)]]
        low, high, length = self.knob.steps[0], self.knob.steps[-1], max(width - 12, 3)
        shares = [(min(max(n, low), high) - low) / (high - low or 1) for n in numbers_in(self.field.value)]
        ends = [round(share * (length - 1)) for share in shares]
        track = "".join(
            "●" if n in ends else "━" if ends and min(ends) < n < max(ends) else "─" for n in range(length)
        )
        pen = theme.ACCENT if self.screen.focused is self.field else theme.FAINT
        return [[(f"{low:>4} ", theme.FAINT), (track, pen), (f" {high}", theme.FAINT)]]


def knobs_of(card: Capabilities) -> list[Knob]:
    return [
        Knob("clock", "GPU clock", "MHz", card.clocks_mhz, card.no_clock),
        Knob("memory clock", "Memory clock", "MHz", card.memory_clocks_mhz, card.no_memory_clock),
        Knob("power limit", "Power limit", "W", _power_steps(card), card.no_power_limit),
    ]


def numbers_in(text: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", text)]


def parse(knob: Knob, text: str) -> Settings:
    takes_range = len(KNOBS[knob.name]) == 2
    if not re.fullmatch(r"\d+(-\d+)?" if takes_range else r"\d+", text):
        valid = f"{knob.steps[0]} to {knob.steps[-1]} {knob.unit}"
        raise Refusal(f"{text!r} is not a {knob.name}. Choose from {valid}.", "value")
    numbers = numbers_in(text)
    return knob.settings(numbers[0], numbers[-1])


def _power_steps(card: Capabilities) -> list[int]:
    if card.power_range_w is None:
        return []
    low, high = math.ceil(card.power_range_w[0]), math.floor(card.baseline_w or card.power_range_w[1])
    return sorted({low, high, *range(low + -low % _POWER_STEP_W, high, _POWER_STEP_W)})
