"""Judges whether a GPU is slowed by heat, or by the hardware's brake."""

import math

from gputop.analysis import thresholds as limits
from gputop.model import THROTTLE_REASONS, Gpu

_SOFTWARE, _BRAKE, _SLOWDOWN = "software_thermal", "power_brake", "hardware_slowdown"
_ALARMS = ("hardware_thermal", _BRAKE, _SOFTWARE, _SLOWDOWN)  # the gravest first
_BY_TEMPERATURE = "temperature"


class Heat:
    """Remembers a GPU's recent heat. Times are monotonic seconds."""

    __slots__ = ("_cause", "_cool_at", "_flags_at", "_hot_until", "_slow_from", "confirmed")

    def __init__(self) -> None:
        self.confirmed = True  # False for a slowdown that may be only a blink of its flag
        self._cause = ""
        self._hot_until = self._flags_at = self._cool_at = -math.inf
        self._slow_from: float | None = None

    def reason(self, gpu: Gpu, now: float, first_look: bool) -> str | None:
        """Why it is hot, if it is. One sample without its flags or its temperature changes nothing."""
        flags = gpu.throttle_reasons
        if flags is not None:
            self._flags_at = now
            if flags and (flag := self._alarm(gpu, flags, now)):
                self._add_flag(flag, now, first_look)
            elif self._slow_from is not None:
                self._slow_from, self.confirmed = None, True
            if self._slow_from is None and now < self._hot_until and self._has_cooled(gpu, now):
                self._hot_until = -math.inf
        elif now - self._flags_at >= limits.WINDOW_S:
            self.confirmed = True
            if (gpu.temperature_c or 0) >= (gpu.temperature_limit_c or limits.HOT_C):
                self._add_heat(_BY_TEMPERATURE, now)
        return self._describe(gpu.temperature_c) if now < self._hot_until or not self.confirmed else None

    def _alarm(self, gpu: Gpu, flags: tuple[str, ...], now: float) -> str | None:
        for flag in _ALARMS:
            if flag in flags and not (flag == _SOFTWARE and self._is_cool(gpu, now)):
                return flag
        return None

    def _is_cool(self, gpu: Gpu, now: float) -> bool:
        if gpu.temperature_c is None:
            return now - self._cool_at < limits.WINDOW_S
        core_c = max(gpu.temperature_c, gpu.hotspot_temperature_c or 0)
        is_cool = core_c < limits.COOL_C and (gpu.memory_temperature_c or 0) < limits.COOL_MEMORY_C
        self._cool_at = now if is_cool else -math.inf
        return is_cool

    def _has_cooled(self, gpu: Gpu, now: float) -> bool:
        """Whether it is idle and cool, so that heat will not slow it again in a moment."""
        is_idle = gpu.utilization is not None and gpu.utilization <= limits.IDLE_UTILIZATION_TO_STAY
        return is_idle and self._cause not in (_BRAKE, _SLOWDOWN) and self._is_cool(gpu, now)

    def _add_flag(self, flag: str, now: float, first_look: bool) -> None:
        if self._slow_from is None:
            self._slow_from = now
        if flag != _SLOWDOWN or now - self._slow_from >= limits.SLOWDOWN_S:
            self._add_heat(flag, now)
        elif first_look:
            self._cause, self.confirmed = flag, False

    def _add_heat(self, cause: str, now: float) -> None:
        self._cause, self._hot_until, self.confirmed = cause, now + limits.COOL_S, True

    def _describe(self, celsius: float | None) -> str:
        if self._cause != _BY_TEMPERATURE:
            meaning = THROTTLE_REASONS[self._cause].meaning
            is_over = self._slow_from is None
            text = f"it was {meaning} a moment ago" if is_over else meaning
            if celsius is None or self._cause == _BRAKE:
                return text
            return f"{text}, {'now ' if is_over else ''}at {celsius:.0f}°C"
        if celsius is None or celsius < limits.HOT_C:
            return "it has just been at a heat at which cards slow down"
        return f"{celsius:.0f}°C, at which cards slow down"
