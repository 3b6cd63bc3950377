"""Clock and power settings, and the locks that hold them, in words."""

from typing import Protocol

from gputop.model import THROTTLE_REASONS, Lock, is_baseline


class _HasSettings(Protocol):
    """A Lock, or the settings that the controller is asked for."""

    @property
    def clock_min_mhz(self) -> int | None: ...
    @property
    def clock_max_mhz(self) -> int | None: ...
    @property
    def memory_clock_mhz(self) -> int | None: ...
    @property
    def power_limit_w(self) -> float | None: ...


def describe(settings: _HasSettings) -> str:
    """Settings in words: `1410 MHz`, or `900-1410 MHz, memory 810 MHz, power limit 300 W`."""
    low, high = settings.clock_min_mhz, settings.clock_max_mhz
    memory, watts = settings.memory_clock_mhz, settings.power_limit_w
    parts = (
        high and (f"{high} MHz" if low in (None, high) else f"{low}-{high} MHz"),
        memory and f"memory {memory} MHz",
        watts and f"power limit {watts:.10g} W",
    )
    return ", ".join(part for part in parts if part) or "unknown settings"


def describe_lock(lock: Lock) -> str:
    """A lock in words: `1410 MHz, held by ml (PID 4242)`, `…, kept by ml` or `…, left behind by ml`."""
    by = f" by {lock.user}" if lock.user else ""
    pid = f" (PID {lock.pid})" if lock.status == "held" and lock.pid else ""
    role = " as the site's baseline" if is_baseline(lock) else ""
    return f"{describe(lock)}, {lock.status.replace('_', ' ')}{by}{pid}{role}"


def describe_throttle(reason: str) -> str:
    """A throttle reason in words, such as `at its power limit`. One from a newer release keeps its name."""
    known = THROTTLE_REASONS.get(reason)
    return known.meaning if known else reason
