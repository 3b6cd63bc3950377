"""The running totals of one GPU's clock: how fast it ran, what slowed it, and whether its lock held."""

from typing import NamedTuple

from gputop.analysis.accumulators import Mean, rounded
from gputop.analysis.locks import is_working, runs_as_locked, slowed_by
from gputop.formatting.locks import describe_lock
from gputop.model import Gpu, Lock, is_baseline

_LOCKS_NAMED, _LOCKS_KEPT = 3, 100


class ClockFigures(NamedTuple):
    """The fields of a GPU's summary that `ClockTotals` fills."""

    clock_min_mhz: float | None
    clock_mean_mhz: float | None
    clock_max_mhz: float | None
    throttled_s: dict[str, float] | None
    lock_held_ratio: float | None


class ClockTotals:
    """Adds up one GPU's readings in constant memory."""

    def __init__(self) -> None:
        self.locked_work = 0.0  # the weight of the samples with work under a clock lock
        self.held_work = 0.0  # and of those in which the clock was as locked
        self.missed = Mean()  # the clock in the others
        self.causes: dict[str, float] = {}  # their weight, by throttle reason
        self._clock = Mean()
        self._throttled: dict[str, float] | None = None
        self._reasons: tuple[str, ...] | None = None
        self._lock: Lock | None = None
        self._locks: dict[str, Lock] = {}  # by their descriptions, in the order that they came

    def add_time(self, seconds: float) -> None:
        """Counts the time since the last reading, whose throttle reasons are taken to have lasted."""
        reasons, self._reasons = self._reasons, None
        if reasons and self._throttled is not None:
            for reason in reasons:
                if reason != "idle":
                    self._throttled[reason] = self._throttled.get(reason, 0.0) + seconds

    def add(self, gpu: Gpu, weight: float) -> None:
        self._reasons, lock = gpu.throttle_reasons, gpu.lock
        if self._throttled is None and self._reasons is not None:
            self._throttled = {}
        if lock is not self._lock:
            self._note(lock)
        if not weight or (mhz := gpu.clock_mhz) is None or not is_working(gpu):
            return
        self._clock.add(mhz, weight)
        if lock is None or lock.clock_max_mhz is None:
            return
        self.locked_work += weight
        if runs_as_locked(gpu, lock):
            self.held_work += weight
            return
        self.missed.add(mhz, weight)
        if mhz < lock.clock_max_mhz and (cause := slowed_by(gpu)):
            self.causes[cause] = self.causes.get(cause, 0.0) + weight

    def figures(self, timed: bool = True) -> ClockFigures:
        throttled = None
        if timed and self._throttled is not None:
            throttled = {reason: rounded(s) for reason, s in self._throttled.items() if rounded(s)}
        ratio = rounded(self.held_work / self.locked_work) if self.locked_work else None
        return ClockFigures(*self._clock.figures(), throttled, ratio)

    def warnings(self, own_pid: int | None) -> tuple[str, ...]:
        """Names the locks that it was under, but for those that the measuring process held itself."""
        texts = [
            text
            for text, lock in self._locks.items()
            if own_pid is None or (lock.status, lock.pid) != ("held", own_pid)
        ]
        if not texts:
            return ()
        named = "; ".join(texts[:_LOCKS_NAMED])
        more = "; and others" if len(texts) > _LOCKS_NAMED else ""
        return (f"The GPU was under a lock, which changes its speed and power: {named}{more}.",)

    def _note(self, lock: Lock | None) -> None:
        self._lock = lock
        if lock and not is_baseline(lock) and len(self._locks) < _LOCKS_KEPT:
            self._locks[describe_lock(lock)] = lock
