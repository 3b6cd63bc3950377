"""The two things that `tune` can vary, and the values that every chosen GPU accepts."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from gputop.control.settings import Capabilities, Settings
from gputop.errors import GputopError

_POWER_STEP_W = 5


@dataclass(frozen=True)
class TuningKnob:
    """What `tune` varies, and the values that it may try."""

    name: str  # clock or power, which is also the flag of `gputop lock`
    settings: tuple[int, ...]  # ascending

    def at(self, setting: int) -> Settings:
        return Settings(setting, setting) if self.name == "clock" else Settings(power_limit_w=setting)

    def label(self, setting: int | None) -> str:
        return "baseline" if setting is None else f"{setting} {'MHz' if self.name == 'clock' else 'W'}"

    def baseline(self, peak_w: float) -> float:
        """The setting that an unlocked run amounts to. A power limit above its draw changes nothing."""
        top = self.settings[-1]
        return min(top, peak_w) if self.name == "power" and peak_w else top


def find_knob(name: str, cards: Mapping[int, Capabilities]) -> TuningKnob:
    """The knob with the values that all `cards` accept. They are by GPU number."""
    values = _clocks if name == "clock" else _power_limits
    shared = set.intersection(*(values(index, card) for index, card in cards.items()))
    if len(shared) < 2:
        raise GputopError(
            f"there is no choice of {name} settings that suits every one of these GPUs. "
            "Try the other --knob, or fewer GPUs."
        )
    return TuningKnob(name, tuple(sorted(shared)))


def _clocks(index: int, card: Capabilities) -> set[int]:
    if card.no_clock:
        instead = "" if card.no_power_limit else " Try --knob power."
        raise GputopError(f"the clock of GPU {index} cannot be set: {card.no_clock}.{instead}")
    return set(card.clocks_mhz)


def _power_limits(index: int, card: Capabilities) -> set[int]:
    """The limits to try: none above the one in force, which may be an administrator's."""
    if card.no_power_limit or not card.power_range_w:
        instead = "" if card.no_clock else " Try --knob clock."
        cause = card.no_power_limit or "the card has none"
        raise GputopError(f"the power limit of GPU {index} cannot be set: {cause}.{instead}")
    low, high = card.power_range_w
    lowest = math.ceil(low / _POWER_STEP_W) * _POWER_STEP_W
    return set(
        range(lowest, int(min(high, card.power_limit_w or high, card.baseline_w or high)) + 1, _POWER_STEP_W)
    )
