"""The clock dialog: GPU clock, memory clock and power limit, for one GPU or all."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from gputop.control.settings import KNOBS, UNCHANGED, Capabilities, Refusal, Settings, fit, stepped
from gputop.errors import GputopError
from gputop.model import Gpu
from gputop.ui import keys, theme
from gputop.ui.dialogs.changes import PUT_BACK, affected_lines, name_cards
from gputop.ui.dialogs.dialog import Dialog
from gputop.ui.lines import Line, clip, wrap
from gputop.ui.locking import Locking, lock_sentence
from gputop.ui.view import edited
from gputop.units import format_reading

_POWER_STEP_W = 10


class Knob(NamedTuple):
    name: str  # a key of KNOBS
    label: str
    unit: str
    steps: Sequence[int]
    impossible: str | None
    start: float | None

    def settings(self, low: int, high: int) -> Settings:
        return Settings(**dict(zip(KNOBS[self.name], (low, high), strict=False)))


class ClockDialog(Dialog):
    bindings = keys.CLOCK_DIALOG

    def __init__(self, locking: Locking, gpu: Gpu) -> None:
        self._locking, self._gpu = locking, gpu
        self._card = Capabilities()
        self._knobs: list[Knob] = []
        self._knob: Knob | None = None
        self._values: dict[str, str] = {}  # only of the settings that the user has touched
        self._typing = False
        self._all = False
        self._note = "Asking the driver what the card supports…"

    def opened(self) -> None:
        self._locking.read_card(self._gpu, self._offer, self._fail)

    def _offer(self, card: Capabilities) -> None:
        gpu, held = self._locking.current([self._gpu])[0], self._locking.held(self._gpu)
        clock = held.clock_max_mhz or (self._locking.suggested_clock(gpu, card) if card.clocks_mhz else None)
        memory = held.memory_clock_mhz or max(card.memory_clocks_mhz, default=None)
        self._knobs = [
            Knob("clock", "GPU clock", "MHz", card.clocks_mhz, card.no_clock, clock),
            Knob("memory clock", "Memory clock", "MHz", card.memory_clocks_mhz, card.no_memory_clock, memory),
            Knob(
                "power limit", "Power limit", "W", _power_steps(card), card.no_power_limit, card.power_limit_w
            ),
        ]
        self._card, self._knob, self._note = card, next(iter(self._usable()), None), ""

    def _fail(self, error: GputopError) -> None:
        self.close()
        self.app.complain(error)

    def _usable(self) -> list[Knob]:
        return [knob for knob in self._knobs if knob.steps and not knob.impossible]

    def _gpus(self) -> list[Gpu]:
        return list(self._locking.node.snapshot.gpus) if self._all else self._locking.current([self._gpu])

    def _value(self, knob: Knob) -> str:
        return self._values.get(knob.name, f"{knob.start or knob.steps[-1]:.0f}")

    def title(self) -> str:
        return f"Clocks: {name_cards(self._gpus())}"

    def body(self, width: int, rows: int) -> list[Line]:
        gpu = self._locking.current([self._gpu])[0]
        now = (
            f"GPU {gpu.index} now runs at {format_reading(gpu.clock_mhz, 'MHz')}, "
            f"memory {format_reading(gpu.memory_clock_mhz, 'MHz')}, {format_reading(gpu.power_w, 'W')}."
        )
        hint = "Type a number, or a range of GPU clocks such as 900-1410." if self._knob else ""
        return [
            *(self._row(knob, width) for knob in self._knobs),
            *(wrap(self._note, width, theme.WARNING) or wrap(hint, width, theme.FAINT)),
            [],
            *wrap(now, width),
            *wrap(f"It is {lock_sentence(gpu)}" if gpu.lock else "", width, theme.LOCKED),
            *affected_lines(self._gpus(), self._locking.user, width),
            *wrap(PUT_BACK, width, theme.FAINT),
        ]

    def _row(self, knob: Knob, width: int) -> Line:
        chosen, touched = knob is self._knob, knob.name in self._values
        label = [("▸ " if chosen else "  ", theme.ACCENT), (f"{knob.label:<14}", theme.STRONG * chosen)]
        if knob not in self._usable():
            return [*label, (clip(knob.impossible or "the card has none", max(width - 16, 1)), theme.FAINT)]
        low, high, text = knob.steps[0], knob.steps[-1], self._value(knob)
        length = max(width - 45, 3)
        ends = [
            round((min(max(n, low), high) - low) / (high - low or 1) * (length - 1)) for n in _numbers(text)
        ]
        track = "".join(
            "●" if n in ends else "━" if ends and min(ends) < n < max(ends) else "─" for n in range(length)
        )
        return [
            *label,
            (f"{low:>4} ", theme.FAINT),
            (track, theme.ACCENT if chosen else theme.FAINT),
            (f" {high:<5} ", theme.FAINT),
            (f"{text:>10}", theme.SELECTED if chosen and self._typing else theme.STRONG * touched),
            (f" {knob.unit:<3} {'*' * touched}", theme.PLAIN),
        ]

    def typed(self, name: str) -> bool:
        if self._knob is None or not (name == "backspace" or (len(name) == 1 and name in "0123456789-")):
            return False
        before = self._value(self._knob) if self._typing or name == "backspace" else ""
        self._values[self._knob.name] = (edited(before, name) or "")[:11]
        self._typing, self._note = True, ""
        return True

    def move(self, step: int) -> None:
        if self._knob:
            usable = self._usable()
            self._knob, self._typing = usable[(usable.index(self._knob) + step) % len(usable)], False

    def step(self, by: int) -> None:
        if knob := self._knob:
            numbers = _numbers(self._value(knob)) or [knob.steps[-1]]
            self._values[knob.name] = "-".join(str(stepped(knob.steps, number, by)) for number in numbers)
            self._typing, self._note = False, ""

    def toggle_all(self) -> None:
        self._all ^= True

    def confirm(self) -> None:
        """Applies the settings that were touched; with none, the one that is chosen."""
        if self._knob is None:
            return
        touched = [knob for knob in self._usable() if self._values.get(knob.name)]
        settings = UNCHANGED
        try:
            for knob in touched or [self._knob]:
                settings |= _parse(knob, self._value(knob))
            fit(settings, self._card, f"GPU {self._gpu.index}")
        except Refusal as refusal:
            self._note, self._typing = str(refusal), False
            return
        self.close()
        self._locking.change(self._gpus(), settings)

    def restore(self) -> None:
        self.close()
        self._locking.restore(self._gpus())


def _numbers(text: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", text)]


def _parse(knob: Knob, text: str) -> Settings:
    takes_range = len(KNOBS[knob.name]) == 2
    if not re.fullmatch(r"\d+(-\d+)?" if takes_range else r"\d+", text):
        valid = f"{knob.steps[0]} to {knob.steps[-1]} {knob.unit}"
        raise Refusal(f"{text!r} is not a {knob.name}. Choose from {valid}.", "value")
    numbers = _numbers(text)
    return knob.settings(numbers[0], numbers[-1])


def _power_steps(card: Capabilities) -> list[int]:
    if card.power_range_w is None:
        return []
    low, high = math.ceil(card.power_range_w[0]), math.floor(card.power_range_w[1])
    return sorted({low, high, *range(low + -low % _POWER_STEP_W, high, _POWER_STEP_W)})
