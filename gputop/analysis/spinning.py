"""Tells a GPU that spins, at full utilisation with nothing to show for it, from one that works."""

import math

from gputop.analysis import thresholds as limits
from gputop.analysis.heuristics import Scale, video_utilization
from gputop.model import Gpu, changed
from gputop.vendors import vendor_of

_LINKS = ("pcie_tx_mib_s", "pcie_rx_mib_s", "nvlink_tx_mib_s", "nvlink_rx_mib_s")
_EVIDENCE = (
    *("memory_utilization", "power_w", "clock_mhz", "clock_max_mhz"),
    *("sm_activity", "tensor_activity", "dram_activity", *_LINKS),
)


class SpinWatch:
    """Judges one GPU's samples at full utilisation, and counts a run of those that spin."""

    __slots__ = ("_known", "_reading", "_scale", "count", "is_repeat", "last_at", "since")

    def __init__(self, scale: Scale) -> None:
        self.count = 0  # the different samples in this run
        self.is_repeat = False  # another run ended a few seconds before it
        self.since = self.last_at = -math.inf
        self._scale = scale
        self._known: dict[str, float] = {}  # the last value of each reading
        self._reading: object = None

    def judge(self, gpu: Gpu, *, is_stalled: bool) -> bool | None:
        """Whether it spins. None if that turns on a reading that the card gave before, and now lacks."""
        if not vendor_of(gpu).stalls_are_known:
            return False
        share = limits.STALL_POWER_TO_STAY if is_stalled else limits.STALL_POWER
        spins, missing = _is_spinning(gpu, self._scale, share), {}
        for name in _EVIDENCE:
            if (value := getattr(gpu, name)) is not None:
                self._known[name] = value
            elif name in self._known:
                missing[name] = self._known[name]
        has_power = self._scale.peak_w or gpu.dropped or "power_w" in gpu.failed
        if gpu.power_w is None and has_power and not spins:
            missing["power_w"] = 0  # nothing but power could show work, so its lack must not
        if missing and _is_spinning(changed(gpu, **missing), self._scale, share) != spins:
            return None
        return spins

    def add(self, gpu: Gpu, now: float) -> bool:
        """Counts a spinning sample, and tells whether the run is long enough to be a stall."""
        reading = (gpu.energy_j, gpu.power_w)
        if not self.count:
            self.since, self.count, self.is_repeat = now, 1, now - self.last_at < limits.WINDOW_S
        elif gpu.energy_j is None or reading != self._reading:  # an exporter's repeat is no new evidence
            self.count += 1
        self._reading, self.last_at = reading, now
        needed_s = limits.STALL_S if self.count >= limits.STALL_SAMPLES else limits.STALL_REPEATS_S
        return now - self.since >= needed_s


def traffic_has_stopped(gpu: Gpu) -> bool:
    """Whether it moved memory earlier in the interval, which DRAM activity covers, and moves none now."""
    traffic = gpu.memory_utilization
    has_none = traffic is not None and traffic <= limits.STALL_MEMORY_TRAFFIC
    return has_none and (gpu.dram_activity or 0) >= limits.STALL_ACTIVITY


def _is_spinning(gpu: Gpu, scale: Scale, power_share: float) -> bool:
    traffic, dram = gpu.memory_utilization, gpu.dram_activity
    if traffic is None:
        if dram is None:
            return False
    elif traffic > limits.STALL_MEMORY_TRAFFIC:
        return False
    if max(dram or 0, gpu.tensor_activity or 0) >= _least_work(gpu) or video_utilization(gpu):
        return False
    for rate in (gpu.pcie_tx_mib_s, gpu.pcie_rx_mib_s, gpu.nvlink_tx_mib_s, gpu.nvlink_rx_mib_s):
        if rate and rate > limits.STALL_LINK_MIB_S:
            return False
    return not scale.hides_traffic(gpu) and _draws_next_to_nothing(gpu, scale, power_share)


def _least_work(gpu: Gpu) -> float:
    """The DRAM or tensor activity that spinning cannot explain. A few SMs at work show very little."""
    if gpu.sm_activity is None:
        return limits.STALL_ACTIVITY
    share = limits.STALL_ACTIVITY_PER_SM * gpu.sm_activity
    return min(max(share, limits.STALL_LEAST_ACTIVITY), limits.STALL_ACTIVITY)


def _draws_next_to_nothing(gpu: Gpu, scale: Scale, power_share: float) -> bool:
    few_sms = gpu.sm_activity is not None and gpu.sm_activity < limits.STALL_SM_ACTIVITY
    full_w = scale.full_power_w
    if gpu.power_w is None or (few_sms and not full_w):
        return few_sms
    full_w = full_w or scale.peak_w / limits.USUAL_PEAK_POWER
    if not few_sms:  # real arithmetic at a low clock draws as little as spinning does at a high one
        power_share *= scale.clock_share(gpu) ** 2
    return gpu.power_w < power_share * full_w
