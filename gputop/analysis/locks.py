"""Notices when a lock begins, changes or ends, and when the card does not run at it."""

import math

from gputop import states
from gputop.analysis import thresholds as limits
from gputop.analysis.processes import PendingEvent
from gputop.formatting.locks import describe, describe_lock
from gputop.model import Gpu, Lock, changed

# The throttle reasons that take a working card below its lock, the gravest first.
HEAT = ("hardware_thermal", "software_thermal")
_SLOWING = (
    *HEAT,
    "power_brake",
    "hardware_slowdown",
    "power_limit",
    "board_limit",
    "reliability",
    "sync_boost",
)


def is_working(gpu: Gpu) -> bool:
    """Whether this reading is one of work. Utilisation lags, so the driver's `idle` overrules it."""
    if gpu.utilization is None:
        return gpu.state in states.WORKING
    return gpu.utilization > limits.IDLE_UTILIZATION and "idle" not in (gpu.throttle_reasons or ())


def slowed_by(gpu: Gpu) -> str | None:
    """The gravest throttle reason that lowers the card's clock now."""
    reasons = gpu.throttle_reasons
    return next((reason for reason in _SLOWING if reason in reasons), None) if reasons else None


def runs_as_locked(gpu: Gpu, lock: Lock) -> bool:
    """Whether its clock is as locked. A little less passes for rounding, unless the card is throttled."""
    return not (_is_outside(gpu.clock_mhz, lock.clock_min_mhz, lock.clock_max_mhz) or _held_back(gpu, lock))


def _held_back(gpu: Gpu, lock: Lock) -> str | None:
    below = gpu.clock_mhz is not None and gpu.clock_mhz < (lock.clock_min_mhz or 0)
    return slowed_by(gpu) if below and is_working(gpu) else None


class LockWatch:
    """Follows one GPU's lock."""

    __slots__ = ("_differed_at", "_difference", "_differs_from", "_held_back_at", "lock")

    def __init__(self) -> None:
        self.lock: Lock | None = None
        self._differs_from: float | None = None
        self._held_back_at = 0.0
        self._difference, self._differed_at = "", -math.inf

    def add(self, gpu: Gpu, now: float, time: float, events: list[PendingEvent] | None) -> Lock | None:
        """The lock with `problem` and `held_back`. `events` is None at the first look: nothing is new."""
        before, lock = self.lock, gpu.lock
        if lock is None:
            if before and gpu.error:  # a GPU that does not answer may not be matched to its journal
                return None
            if before and events is not None:
                events.append(PendingEvent("lock", f"Unlocked, from {describe(before)}", before.pid))
            self.lock = None
            return None
        if before is None or describe_lock(before) != describe_lock(lock):
            before = self._differs_from = None
            if events is not None:
                events.append(PendingEvent("lock", f"Locked at {describe_lock(lock)}", lock.pid))
        if cause := _held_back(gpu, lock):
            self._held_back_at = now
        elif before and 0 <= now - self._held_back_at < limits.CLEAR_S:  # throttling comes and goes
            cause = before.held_back
        if cause != lock.held_back:
            lock = changed(lock, held_back=cause)
        difference = None if lock.problem else _difference(gpu, lock)
        if difference:
            self._difference, self._differed_at = difference, now
        elif before and now - self._differed_at < limits.CLEAR_S and _lacks_a_reading(gpu, lock):
            difference = self._difference
        if difference is None:
            self._differs_from = None
        else:
            if self._differs_from is None:
                # An old lock has had its time to take effect, so a single look is enough.
                self._differs_from = now - (time - lock.since if events is None and lock.since else 0)
            if now - self._differs_from >= limits.LOCK_S:
                lock = changed(lock, problem=difference)
                if events is not None and not (before and before.problem):
                    text = f"The lock at {describe(lock)} does not hold: {difference}"
                    events.append(PendingEvent("lock", text, lock.pid))
        self.lock = lock
        return lock


def _lacks_a_reading(gpu: Gpu, lock: Lock) -> bool:
    """Whether this sample cannot show that the lock holds."""
    return bool(
        (lock.clock_max_mhz and None in (gpu.clock_mhz, gpu.throttle_reasons, gpu.utilization))
        or (lock.memory_clock_mhz and gpu.memory_clock_mhz is None)
        or (lock.power_limit_w and gpu.power_limit_w is None)
    )


def _difference(gpu: Gpu, lock: Lock) -> str | None:
    # A card may drop below its lock when it is idle or throttled, but it never rises above.
    at_will = gpu.throttle_reasons in ((), ("application_clocks",)) and bool(gpu.utilization)
    if _is_outside(gpu.clock_mhz, lock.clock_min_mhz if at_will else None, lock.clock_max_mhz):
        return f"the GPU runs at {gpu.clock_mhz:.0f} MHz"
    if _is_outside(gpu.memory_clock_mhz, None, lock.memory_clock_mhz):
        return f"the memory runs at {gpu.memory_clock_mhz:.0f} MHz"
    if (
        lock.power_limit_w
        and gpu.power_limit_w
        and abs(gpu.power_limit_w - lock.power_limit_w) > limits.LOCK_W
    ):
        return f"the power limit is {gpu.power_limit_w:.0f} W"
    return None


def _is_outside(mhz: float | None, low: int | None, high: int | None) -> bool:
    if mhz is None:
        return False
    return bool((high and mhz > high + limits.LOCK_MHZ) or (low and mhz < low - limits.LOCK_MHZ))
