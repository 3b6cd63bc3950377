"""Notices when a lock begins, changes or ends, and when the card does not run at it."""

from gputop.analysis import thresholds as limits
from gputop.analysis.processes import PendingEvent
from gputop.formatting.locks import describe, describe_lock
from gputop.model import Gpu, Lock, changed


class LockWatch:
    """Follows one GPU's lock."""

    __slots__ = ("_differs_from", "lock")

    def __init__(self) -> None:
        self.lock: Lock | None = None
        self._differs_from: float | None = None

    def add(self, gpu: Gpu, now: float, time: float, events: list[PendingEvent] | None) -> Lock | None:
        """The lock with its `problem`. `events` is None at the first look, when nothing is new."""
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
        difference = None if lock.problem else _difference(gpu, lock)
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
