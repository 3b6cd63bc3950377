"""Checks a GPU's readings against one another, and drops those that cannot be true."""

import math
from typing import Any, Final

from gputop.analysis import thresholds as limits
from gputop.analysis.heuristics import Scale, video_utilization
from gputop.analysis.ratings import rating
from gputop.model import Gpu

STUCK_POWER: Final = "power_against_counter"
# The keys of `Gpu.dropped`, each with what was dropped and why.
DROPS: Final = {
    "power_above_limit": ("Power", "far above what the card can draw"),
    "power_zero": ("Power", "next to nothing while the GPU worked"),
    STUCK_POWER: ("Power", "stuck at a figure that the energy counter contradicts"),
    "activity_zero": ("SM activity", "zero while the other readings showed work"),
    "activity_at_rest": ("SM activity", "high while utilisation and power showed no work"),
}
_ACTIVITY = ("sm_activity", "sm_occupancy", "tensor_activity", "dram_activity")
_STEADY = 0.05  # power that stays within this share has not moved
_COMPARE_S = 1.5  # the counter is too coarse for less
_IDLE_SAMPLES = 3  # activity covers the whole interval, so it lags behind a job's end by one sample


def is_steady(earlier_w: float, power_w: float) -> bool:
    return abs(power_w - earlier_w) <= _STEADY * earlier_w


def is_high_for_idle(power_w: float, utilization: float | None, limit_w: float | None) -> bool:
    """Whether the GPU reads idle, and yet seems to draw the power of work."""
    is_idle = utilization is not None and utilization <= limits.IDLE_UTILIZATION_TO_STAY
    return is_idle and power_w > limits.WORKING_POWER * (limit_w or math.inf)


class CrossCheck:
    """Checks the successive samples of one GPU. Times are monotonic seconds."""

    __slots__ = (
        "_counted_w", "_earlier_limit_w", "_idle_samples", "_limit_changed_at", "_limit_w", "_most_w",
        "_scale", "_steady_from", "_stuck_at_zero", "_utilization",
    )  # fmt: skip

    def __init__(self, scale: Scale) -> None:
        self._scale = scale
        self._limit_w: float | None = None
        self._most_w = self._earlier_limit_w = 0.0
        self._limit_changed_at = -math.inf
        self._steady_from: tuple[float, float, float] | None = None  # the time, the counter and the power
        self._counted_w: float | None = None  # the counter's mean, while the power has been steady
        self._utilization: float | None = None
        self._stuck_at_zero = False
        self._idle_samples = 0

    def apply(self, gpu: Gpu, now: float, values: dict[str, Any]) -> None:
        """Drops the false readings from `values`, which are the GPU's own fields."""
        power = gpu.power_w
        if power is not None:
            is_usual = limits.LEAST_POWER_W <= power <= self._most_w and gpu.power_limit_w == self._limit_w
            is_counted = gpu.energy_j is not None or self._steady_from
            if (is_counted or not is_usual) and (drop := self._check_power(gpu, now, power)):
                values["power_w"], values["dropped"] = None, (drop,)
        if gpu.sm_activity is not None and (drop := self._check_activity(gpu, gpu.sm_activity)):
            values.update(dict.fromkeys(_ACTIVITY), dropped=(*gpu.dropped, drop))
        self._utilization = gpu.utilization

    def _check_power(self, gpu: Gpu, now: float, power: float) -> str | None:
        if not self._most_w or (gpu.power_limit_w and gpu.power_limit_w != self._limit_w):
            self._take_limit(gpu, now)
        self._follow_counter(now, gpu.energy_j, power)
        if power > self._most_w and not self._can_pass_limit(gpu, now, power):
            return "power_above_limit"
        if power < limits.LEAST_POWER_W and (gpu.utilization or 0) > limits.IDLE_UTILIZATION_TO_STAY:
            return "power_zero"
        counted_w = self._counted_w
        if counted_w is None or not limits.LEAST_POWER_W < counted_w <= self._most_w:
            return None
        # A counter can lose energy too, so one that gives less needs an idle GPU to bear it out.
        is_high = is_high_for_idle(power, gpu.utilization, self._limit_w)
        is_contradicted = counted_w > 2 * power or (counted_w < power / 2 and is_high)
        return STUCK_POWER if is_contradicted else None

    def _take_limit(self, gpu: Gpu, now: float) -> None:
        self._earlier_limit_w, self._limit_changed_at = self._limit_w or 0, now
        self._limit_w = gpu.power_limit_w
        # A rating is that of a card's weakest version.
        full_w = self._limit_w or 2 * rating(gpu.name).power_w or limits.MOST_POWER_W
        self._most_w = limits.POWER_OVER_LIMIT * full_w

    def _can_pass_limit(self, gpu: Gpu, now: float, power: float) -> bool:
        """Whether a reading above the limit can be true.

        A lowered limit takes a moment to bite, and can be lower than the card is able to go.
        """
        is_new = 0 <= now - self._limit_changed_at <= limits.CLEAR_S
        if is_new and power <= limits.POWER_OVER_LIMIT * self._earlier_limit_w:
            return True
        if self._counted_w and is_steady(power, self._counted_w):
            return True
        is_held_down = "power_limit" in (gpu.throttle_reasons or ()) and bool(gpu.utilization)
        return is_held_down and power <= min(self._scale.full_power_w, 2 * (self._limit_w or 0))

    def _follow_counter(self, now: float, joules: float | None, power: float) -> None:
        since, joules_then, power_then = self._steady_from or (math.inf, 0, 0)
        if now < since or not is_steady(power_then, power):
            self._steady_from, self._counted_w = None if joules is None else (now, joules, power), None
        elif now - since >= _COMPARE_S and joules is not None and joules != joules_then:
            self._steady_from = now, joules, power_then
            self._counted_w = (joules - joules_then) / (now - since)

    def _check_activity(self, gpu: Gpu, sm_activity: float) -> str | None:
        utilization = gpu.utilization
        if sm_activity < 1 and (gpu.tensor_activity or 0) < 1 and (gpu.dram_activity or 0) < 1:
            # Zeros are right for a hang or a pause, but not from counters that have just failed to count.
            self._stuck_at_zero = self._stuck_at_zero or self._shows_work(gpu)
            return "activity_zero" if self._stuck_at_zero else None
        self._stuck_at_zero = False
        if sm_activity < 1 and (gpu.tensor_activity or 0) >= limits.FALSE_ZERO_TENSOR:
            return "activity_zero"
        if utilization is None:
            return None
        if utilization > limits.IDLE_UTILIZATION or sm_activity < limits.FALSE_IDLE_ACTIVITY:
            self._idle_samples = 0
        elif gpu.power_w is not None and gpu.power_w < limits.STALL_POWER * self._scale.full_power_w:
            self._idle_samples += 1
        return "activity_at_rest" if self._idle_samples >= _IDLE_SAMPLES else None

    def _shows_work(self, gpu: Gpu) -> bool:
        """Whether the other readings show work that the SMs or the memory must have done."""
        before, full_w = self._utilization, max(self._scale.full_power_w, gpu.power_limit_w or 0)
        has_just_begun = before is not None and before < (gpu.utilization or 0) / 2
        if has_just_begun or (gpu.utilization or 0) <= limits.IDLE_UTILIZATION_TO_STAY:
            return False
        if video_utilization(gpu):
            return False
        moves_memory = gpu.dram_activity == 0 and (gpu.memory_utilization or 0) >= limits.FALSE_ZERO_TRAFFIC
        return moves_memory or (gpu.power_w or 0) > limits.FALSE_ZERO_POWER * (full_w or math.inf)
