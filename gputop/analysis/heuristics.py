"""What a single sample of a GPU suggests. Time is judged in `activity`."""

from gputop import states
from gputop.analysis import thresholds as limits
from gputop.analysis.availability import is_job
from gputop.analysis.ratings import Rating, rating
from gputop.model import Gpu


class Scale:
    """The most that a card can draw and clock, from what it reports, its rating, or what we saw it do."""

    __slots__ = (
        "_higher_limits_w", "_lasting_limit_w", "_name", "_peak_mhz", "_rated",
        "full_power_w", "has_shown_traffic", "peak_w",
    )  # fmt: skip

    def __init__(self) -> None:
        # 0 if unknown. A lowered limit does not lower what a spinning kernel draws, so it is passed over.
        self.full_power_w = 0.0
        self.peak_w = self._peak_mhz = 0.0
        self._lasting_limit_w = 0.0
        self._higher_limits_w: list[float] = []  # the readings in a row that were above it
        self._name: str | None = None
        self._rated = Rating()
        self.has_shown_traffic = False

    def add(self, gpu: Gpu) -> None:
        if gpu.name != self._name:
            self._name, self._rated = gpu.name, rating(gpu.name)
            self.full_power_w = max(self.full_power_w, self._rated.power_w)
            self._peak_mhz = max(self._peak_mhz, self._rated.clock_mhz)
        if (limit := gpu.power_limit_w) and (limit > self._lasting_limit_w or self._higher_limits_w):
            self._add_limit(limit)
        if (power := gpu.power_w) and power > self.peak_w:
            self.peak_w = power
        if (clock := gpu.clock_mhz) and clock > self._peak_mhz:
            self._peak_mhz = clock
        if gpu.memory_utilization or gpu.dram_activity:
            self.has_shown_traffic = True

    def _add_limit(self, limit_w: float) -> None:
        """A higher limit counts once it has lasted: a false one would make work look like a hang for ever."""
        higher = self._higher_limits_w
        higher.append(limit_w)
        lowest_w = min(higher)
        if len(higher) == limits.LIMIT_READINGS or lowest_w <= self._lasting_limit_w:
            self._lasting_limit_w = max(self._lasting_limit_w, lowest_w)
            higher.clear()
        self.full_power_w = max(self._lasting_limit_w or lowest_w, self._rated.power_w)

    def hides_traffic(self, gpu: Gpu) -> bool:
        """Whether memory traffic may read 0 under any load, as it can with unified memory."""
        return not self.has_shown_traffic and (gpu.memory_shared or self._rated.unified)

    def draws_for_work(self, gpu: Gpu) -> bool:
        """Whether it draws more than an idle or spinning card can."""
        return 0 < limits.WORKING_POWER * self.full_power_w < (gpu.power_w or 0)

    def top_mhz(self, gpu: Gpu) -> float:
        return gpu.clock_max_mhz or self._peak_mhz

    def clock_share(self, gpu: Gpu) -> float:
        clock = gpu.clock_mhz or (gpu.lock and gpu.lock.clock_max_mhz)
        top = self.top_mhz(gpu)
        return clock / top if clock and clock < top else 1.0


def fill(gpu: Gpu) -> float:
    """How much of a card with SM activity is at work, in percent."""
    return max(gpu.sm_activity or 0, gpu.dram_activity or 0, video_utilization(gpu))


def estimated_fill(gpu: Gpu, scale: Scale) -> float | None:
    """The same by power and memory traffic. It is never shown."""
    traffic, full_w = gpu.memory_utilization, scale.full_power_w
    if traffic is None or gpu.power_w is None or not full_w:
        return None
    possible_w = full_w * scale.clock_share(gpu) ** 2
    if gpu.power_limit_w and gpu.power_limit_w < possible_w:
        possible_w = gpu.power_limit_w
    if gpu.power_w >= possible_w:
        return 100
    share = 100 * gpu.power_w / possible_w
    if gpu.encoder_utilization or gpu.decoder_utilization:
        traffic = max(traffic, video_utilization(gpu))
    return share if share > traffic else traffic


def has_slow_clock(gpu: Gpu, top_mhz: float | None) -> bool:
    """Whether its clock is far below its top, though it is under load."""
    load = gpu.sm_activity if gpu.utilization is None else gpu.utilization
    is_loaded = (load or 0) >= limits.SLOW_CLOCK_UTILIZATION
    return is_loaded and 0 < (gpu.clock_mhz or 0) < limits.SLOW_CLOCK * (top_mhz or 0)


def work_level(utilization: float, filled: float | None, before: str) -> str:
    """Whether this much work is light or busy. `before` is what it was."""
    if before == states.LIGHT:
        least_utilization, least_filled = limits.LIGHT_UTILIZATION_TO_STAY, limits.LIGHT_ACTIVITY_TO_STAY
    else:
        least_utilization, least_filled = limits.LIGHT_UTILIZATION, limits.LIGHT_ACTIVITY
    is_light = utilization < least_utilization or (filled is not None and filled < least_filled)
    return states.LIGHT if is_light else states.BUSY


def substitute_utilization(gpu: Gpu, scale: Scale) -> float | None:
    """A substitute for utilisation, which MIG hides. Power can show work, but never the lack of it.

    Where utilisation has only failed, a few active SMs may as well be a hang as light work.
    """
    if gpu.sm_activity is not None and "utilization" not in gpu.failed:
        return gpu.sm_activity
    return 100 if scale.draws_for_work(gpu) else None


def video_utilization(gpu: Gpu) -> float:
    encoder, decoder = gpu.encoder_utilization or 0, gpu.decoder_utilization or 0
    return encoder if encoder > decoder else decoder


def work_since_last_sample(gpu: Gpu) -> float:
    """The percentage of work over the whole interval. Utilisation covers only part, and can miss a load."""
    if gpu.sm_activity is not None:
        return gpu.sm_activity
    return max((process.sm_percent or 0 for process in gpu.processes), default=0)


def resting_state(gpu: Gpu, state: str) -> str:
    """What the GPU is if nothing runs on it: parked, free or unknown. `state` is what it was."""
    desktop_mib = 0.0
    for process in gpu.processes:
        if is_job(process):
            return states.PARKED
        desktop_mib += process.memory_mib or 0
    if gpu.memory_used_mib is None:
        return states.UNKNOWN
    unlisted_mib = limits.UNLISTED_MIB_TO_STAY if state == states.FREE else limits.UNLISTED_MIB
    explained = unlisted_mib + min(desktop_mib, limits.DESKTOP_MIB)
    return states.FREE if gpu.memory_used_mib <= explained else states.PARKED
