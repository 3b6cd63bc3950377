"""What can be set on a GPU, and why a change can be refused."""

import bisect
import dataclasses
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from gputop.codec import from_plain
from gputop.errors import GputopError
from gputop.formatting.locks import describe

# The three things that can be set, and their fields.
KNOBS = {
    "clock": ("clock_min_mhz", "clock_max_mhz"),
    "memory clock": ("memory_clock_mhz",),
    "power limit": ("power_limit_w",),
}
_FIELDS = [field for fields in KNOBS.values() for field in fields]


@dataclass(frozen=True)
class Settings:
    """Values for a GPU's knobs. None leaves one as it is, and the two clock bounds come together."""

    clock_min_mhz: int | None = None
    clock_max_mhz: int | None = None
    memory_clock_mhz: int | None = None
    power_limit_w: float | None = None

    def given(self) -> dict[str, Any]:
        return {field: value for field in _FIELDS if (value := getattr(self, field)) is not None}

    def knobs(self) -> list[str]:
        return [knob for knob, fields in KNOBS.items() if getattr(self, fields[0]) is not None]

    def only(self, knobs: Collection[str]) -> "Settings":
        return Settings(**{field: getattr(self, field) for knob in knobs for field in KNOBS[knob]})

    def without(self, knob: str) -> "Settings":
        return self.only(KNOBS.keys() - {knob})

    def __or__(self, newer: "Settings") -> "Settings":
        return dataclasses.replace(self, **newer.given())


UNCHANGED = Settings()


@dataclass(frozen=True)
class Capabilities:
    """What a card accepts. Clocks ascend. Where a setting is impossible, its `no_…` says why."""

    clocks_mhz: tuple[int, ...] = ()
    no_clock: str | None = None
    memory_clocks_mhz: tuple[int, ...] = ()
    no_memory_clock: str | None = None
    power_range_w: tuple[float, float] | None = None
    no_power_limit: str | None = None
    power_limit_w: float | None = None  # as set now
    persistence: bool | None = None
    baseline_w: float | None = None  # the site's limit, which no other may exceed


class Refusal(GputopError):
    """A change was not made. The message gives the reason and the remedy.

    `cause` is `permission` (sudo may help), `password`, `held`, `value`, `unsupported` or `failed`.
    """

    def __init__(self, message: str, cause: str = "failed") -> None:
        super().__init__(message)
        self.cause = cause


def settings_from_plain(plain: Any) -> Settings | None:
    """Settings from parsed JSON, or None unless all are well formed. Other keys are ignored."""
    settings = from_plain(Settings, plain)
    if settings is None or any(plain.get(field) != getattr(settings, field) for field in _FIELDS):
        return None
    return settings if (settings.clock_min_mhz is None) == (settings.clock_max_mhz is None) else None


def nearest(steps: Sequence[int], value: float) -> int:
    """The closest of ascending `steps`; the lower of two that are as close."""
    above = bisect.bisect_left(steps, value)
    return min(steps[max(0, above - 1) : above + 1], key=lambda step: abs(step - value))


def share_of_top(steps: Sequence[int], percent: float) -> int:
    """That percentage of the highest step: the nearest step, or the bare figure if it is out of range."""
    mhz = steps[-1] * percent / 100
    return nearest(steps, mhz) if steps[0] <= mhz <= steps[-1] else round(mhz)


def stepped(steps: Sequence[int], value: float, by: int) -> int:
    """The step that is `by` places from `value`, stopping at either end."""
    return steps[max(0, min(len(steps) - 1, steps.index(nearest(steps, value)) + by))]


def fit(settings: Settings, card: Capabilities, name: str) -> Settings:
    """`settings` on the card's nearest steps, or a Refusal. `name` is the card's, such as `GPU 3`."""
    low, high = settings.clock_min_mhz, settings.clock_max_mhz
    memory, watts = settings.memory_clock_mhz, settings.power_limit_w
    if (low is None) != (high is None):
        raise Refusal("a clock range needs both of its ends.", "value")
    if low is not None and high is not None:
        _check(name, "clock", (low, high), card.clocks_mhz, card.no_clock)
        if low > high:
            raise Refusal(f"the clock range {low}-{high} is reversed. Write {high}-{low}.", "value")
        low, high = nearest(card.clocks_mhz, low), nearest(card.clocks_mhz, high)
    if memory is not None:
        _check(name, "memory clock", (memory,), card.memory_clocks_mhz, card.no_memory_clock)
        memory = nearest(card.memory_clocks_mhz, memory)
    if watts is not None:
        _check(name, "power limit", (watts,), card.power_range_w or (), card.no_power_limit)
        watts = round(float(watts), 3)  # the driver counts milliwatts
        if card.baseline_w and watts > card.baseline_w:
            raise Refusal(
                f"{name} cannot take a power limit of {_number(watts)} W, which is above the site's "
                f"baseline. Choose {_number(card.baseline_w)} W or less.",
                "value",
            )
    return Settings(low, high, memory, watts)


def _check(name: str, knob: str, values: Sequence[float], valid: Sequence[float], no: str | None) -> None:
    if no or not valid:
        raise Refusal(f"the {knob} of {name} cannot be set: {no or 'the card has none'}.", "unsupported")
    for value in values:
        if not valid[0] <= value <= valid[-1]:
            unit = "W" if knob == "power limit" else "MHz"
            raise Refusal(
                f"{name} cannot take a {knob} of {_number(value)} {unit}. "
                f"Choose from {_number(valid[0])} to {_number(valid[-1])} {unit}.",
                "value",
            )


def _number(value: float) -> str:
    return str(value).removesuffix(".0")


def describe_rounding(asked: Settings, applied: Settings) -> str | None:
    """A sentence for values that went to the nearest step, or None if none did."""
    moved = [knob for knob in asked.knobs() if asked.only([knob]) != applied.only([knob])]
    if not moved:
        return None
    return f"{describe(asked.only(moved))} is between steps; the nearest is {describe(applied.only(moved))}."
