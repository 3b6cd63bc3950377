"""The clock dialog: GPU clock, memory clock and power limit, for one GPU or all."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from gputop.control.settings import KNOBS, UNCHANGED, Capabilities, Refusal, Settings, fit, stepped
from gputop.errors import GputopError
from gputop.formatting.units import format_reading
from gputop.model import Gpu, gpu_key
from gputop.ui import keys, theme
from gputop.ui.dialogs.changes import PUT_BACK, affected_lines, name_cards, name_gpus
from gputop.ui.dialogs.dialog import Dialog
from gputop.ui.lines import Line, clip, wrap
from gputop.ui.locking import Locking, lock_sentence
from gputop.ui.view import edited

_POWER_STEP_W = 10


class Knob(NamedTuple):
    name: str  # a key of KNOBS
    label: str
    unit: str
    steps: Sequence[int]
    impossible: str | None

    def settings(self, low: int, high: int) -> Settings:
        return Settings(**dict(zip(KNOBS[self.name], (low, high), strict=False)))

    def shared_with(self, theirs: "Knob", gpu: Gpu) -> "Knob":
        if self.impossible:
            return self
        if theirs.impossible:
            return self._replace(impossible=f"GPU {gpu.index}: {theirs.impossible}")
        steps = [step for step in self.steps if theirs.steps[0] <= step <= theirs.steps[-1]]
        return self._replace(steps=steps, impossible=None if steps else "no value suits every card")


class ClockDialog(Dialog):
    bindings = keys.CLOCK_DIALOG

    def __init__(self, locking: Locking, gpu: Gpu) -> None:
        self._locking, self._holdings, self._gpu = locking, locking.holdings, gpu
        self._knobs: list[Knob] = []
        self._knob: Knob | None = None
        self._starts: dict[str, float | None] = {}  # None is the top step
        self._values: dict[str, str] = {}  # only of the settings that the user has touched
        self._typing = False
        self._all = False
        self._note = "Asking the driver what the card supports…"

    def opened(self) -> None:
        self._locking.read_card(self._gpu, self._offer, self._fail)

    def _offer(self, card: Capabilities) -> None:
        gpu, held = self._holdings.current([self._gpu])[0], self._holdings.held(self._gpu)
        self._starts = {
            "clock": held.clock_max_mhz
            or (self._locking.suggested_clock(gpu, card) if card.clocks_mhz else None),
            "memory clock": held.memory_clock_mhz,
            "power limit": card.power_limit_w,
        }
        self._note = ""
        self._lay_out()

    def _lay_out(self) -> None:
        """Offers what every chosen card supports, of those that have been read so far."""
        cards = self._locking.cards
        if not self._starts:
            return
        self._knobs = _knobs(cards[gpu_key(self._gpu)])
        for gpu in self._gpus():
            if card := cards.get(gpu_key(gpu)):
                pairs = zip(self._knobs, _knobs(card), strict=True)
                self._knobs = [knob.shared_with(theirs, gpu) for knob, theirs in pairs]
        usable = {knob.name: knob for knob in self._usable()}
        self._knob = usable.get(self._knob.name if self._knob else "") or next(iter(usable.values()), None)

    def _fail(self, error: GputopError) -> None:
        self.close()
        self.app.complain(error)

    def _usable(self) -> list[Knob]:
        return [knob for knob in self._knobs if not knob.impossible]

    def _chosen(self) -> list[Gpu]:
        return list(self._holdings.node.snapshot.gpus) if self._all else self._holdings.current([self._gpu])

    def _gpus(self) -> list[Gpu]:
        """A change is all or nothing, so one that does not answer would stop the rest."""
        answering = [gpu for gpu in self._chosen() if gpu.uuid and not gpu.error]
        return answering or self._holdings.current([self._gpu])

    def _value(self, knob: Knob) -> str:
        start = min(max(self._starts[knob.name] or math.inf, knob.steps[0]), knob.steps[-1])
        return self._values.get(knob.name, f"{start:.0f}")

    def title(self) -> str:
        return f"Clocks: {name_cards(self._gpus())}"

    def body(self, width: int, rows: int) -> list[Line]:
        gpu = self._holdings.current([self._gpu])[0]
        now = (
            f"GPU {gpu.index} now runs at {format_reading(gpu.clock_mhz, 'MHz')}, "
            f"memory {format_reading(gpu.memory_clock_mhz, 'MHz')}, {format_reading(gpu.power_w, 'W')}."
        )
        hint = "Type a number, or a range of GPU clocks such as 900-1410." if self._knob else ""
        gpus = self._gpus()
        silent = [gpu for gpu in self._chosen() if gpu not in gpus]
        return [
            *(self._row(knob, width) for knob in self._knobs),
            *(wrap(self._note, width, theme.WARNING) or wrap(hint, width, theme.FAINT)),
            [],
            *wrap(now, width),
            *wrap(f"It is {lock_sentence(gpu)}" if gpu.lock else "", width, theme.LOCKED),
            *wrap(f"Left out, for not answering: {name_gpus(silent)}." * bool(silent), width, theme.WARNING),
            *affected_lines(gpus, self._holdings.user, width),
            *wrap(PUT_BACK, width, theme.FAINT),
        ][:rows]

    def _row(self, knob: Knob, width: int) -> Line:
        chosen, touched = knob is self._knob, knob.name in self._values
        label = [("▸ " if chosen else "  ", theme.ACCENT), (f"{knob.label:<14}", theme.STRONG * chosen)]
        if knob.impossible:
            return [*label, (clip(knob.impossible, max(width - 16, 1)), theme.FAINT)]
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
        self._lay_out()
        for gpu in self._gpus():  # the controller checks any that has not been read by the time of Enter
            if gpu_key(gpu) not in self._locking.cards:
                self._locking.read_card(gpu, lambda _: self._lay_out(), lambda _: None)

    def confirm(self) -> None:
        """Applies the settings that were touched; with none, the one that is chosen."""
        if self._knob is None:
            return
        touched = [knob for knob in self._usable() if self._values.get(knob.name)]
        gpus, settings = self._gpus(), UNCHANGED
        try:
            for knob in touched or [self._knob]:
                settings |= _parse(knob, self._value(knob))
            self._check(gpus, settings)
        except Refusal as refusal:
            self._note, self._typing = str(refusal), False
            return
        self.close()
        self._locking.change(gpus, settings)

    def _check(self, gpus: Sequence[Gpu], settings: Settings) -> None:
        if obstacle := self._locking.obstacle(gpus):
            raise Refusal(obstacle, "held")
        for gpu in gpus:
            if card := self._locking.cards.get(gpu_key(gpu)):
                fit(settings, card, f"GPU {gpu.index}")

    def restore(self) -> None:
        self.close()
        self._locking.restore(self._chosen())


def _knobs(card: Capabilities) -> list[Knob]:
    return [
        Knob("clock", "GPU clock", "MHz", card.clocks_mhz, card.no_clock),
        Knob("memory clock", "Memory clock", "MHz", card.memory_clocks_mhz, card.no_memory_clock),
        Knob("power limit", "Power limit", "W", _power_steps(card), card.no_power_limit),
    ]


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
