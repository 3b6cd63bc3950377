"""The running totals of one GPU's power, with what later readings reveal about earlier ones."""

from gputop.analysis.accumulators import Mean
from gputop.analysis.cross_checks import is_steady
from gputop.model import Gpu

_LEAP = 2  # times the power on either side, or that part of it
_SAME_WORK = 10  # points of utilisation, or of memory traffic
_FIRST_READINGS = 40  # the counter needs 1.5 s to refute power, and `run` may sample every 50 ms


class PowerTotals:
    """Adds up one GPU's power readings in constant memory.

    A reading is doubtful if it leapt there and back while the work stayed the same, or if it stayed exactly
    the same while the work changed. It is kept, since it may be true.
    """

    __slots__ = ("_before", "_doubtful_w", "_last", "_readings", "_repeated", "mean")

    def __init__(self) -> None:
        self.mean = Mean()
        self._readings = 0
        self._doubtful_w = 0.0  # what the doubtful readings add to the mean's total
        self._repeated = 0.0  # the weight of those that have repeated the last since the work changed
        self._before = self._last = Gpu(0)

    def add(self, gpu: Gpu, power_w: float, weight: float) -> None:
        self.mean.add(power_w, weight)
        self._readings += 1
        before, last = self._before, self._last
        self._before, self._last = last, gpu
        if last.power_w is None:
            return
        if power_w == last.power_w:
            if self._repeated or not _works_alike(last, gpu):
                self._repeated += weight
        elif self._repeated:
            self._doubtful_w += (last.power_w - power_w) * self._repeated
            self._repeated = 0.0
        elif not power_w / _LEAP <= last.power_w <= power_w * _LEAP:
            is_back = before.power_w is not None and is_steady(before.power_w, power_w)
            if is_back and _works_alike(before, last):
                self._doubtful_w += (last.power_w - power_w) * weight

    def doubtful_share(self) -> float:
        """The share of the mean that rests on doubtful readings."""
        return abs(self._doubtful_w) / self.mean.total if self.mean.total else 0

    def discard_if_stuck(self) -> int:
        """For when the counter refutes the power. Discards, and counts, the first readings if all agree."""
        readings, mean = self._readings, self.mean
        if readings > _FIRST_READINGS or (mean.weight and not is_steady(mean.high, mean.low)):
            return 0
        self.mean, self._readings = Mean(), 0
        return readings


def _works_alike(one: Gpu, other: Gpu) -> bool:
    pairs = (one.utilization, other.utilization), (one.memory_utilization, other.memory_utilization)
    return all(a is None or b is None or abs(a - b) <= _SAME_WORK for a, b in pairs)
