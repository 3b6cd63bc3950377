"""Judges what a GPU has been doing: stalled, light, busy, parked, free or unknown."""

import math

from gputop import states
from gputop.analysis import thresholds as limits
from gputop.analysis.heuristics import (
    Scale,
    fill,
    is_spinning,
    resting_state,
    video_utilization,
    work_since_last_sample,
)
from gputop.model import Gpu

_RESTING = (states.PARKED, states.FREE)


class Activity:
    """One unbroken watch of one GPU. The first sample decides at once; a change then has to last.

    Each sample is idle, spinning or working. A run of idle or spinning samples changes nothing until it is
    long enough to be a state, so a pause is never an event. Times are monotonic seconds.
    """

    __slots__ = (
        "_crossed_at", "_idle_from", "_last_at", "_may_presume", "_measured_at", "_reading", "_samples",
        "_scale", "_spin_from", "_spin_last", "_spins", "_woke_at",
        "confirmed", "filled", "since", "started_at", "state", "step_s", "utilization",
    )  # fmt: skip

    def __init__(self, now: float, scale: Scale, *, may_presume_stall: bool) -> None:
        self.state = ""
        self.started_at = self.since = now
        self.confirmed = True  # False for a stall that we have not yet watched for long enough
        self.step_s = 0.0  # since the sample before
        self.utilization = 0.0  # running mean
        self.filled: float | None = None  # running mean of `fill`
        self._scale = scale
        self._may_presume = may_presume_stall
        self._last_at = self._woke_at = self._spin_from = self._spin_last = now
        self._measured_at = -math.inf
        self._samples = self._spins = 0  # since work began, and in this run of spinning
        self._idle_from: float | None = None
        self._crossed_at: float | None = None
        self._reading: object = None

    def add(self, gpu: Gpu, now: float) -> bool:
        """Takes a sample. Returns whether it shows the present state, which one in a pause does not."""
        self._scale.add(gpu)
        utilization = gpu.utilization
        if utilization is not None:
            self._measured_at = now
            if gpu.encoder_utilization or gpu.decoder_utilization:
                utilization = max(utilization, video_utilization(gpu))
            if (
                utilization <= limits.IDLE_UTILIZATION_TO_STAY
                and resting_state(gpu, self.state) != states.FREE
            ):
                utilization = max(utilization, min(work_since_last_sample(gpu), limits.UNSEEN_UTILIZATION))
        elif now - self._measured_at < limits.WINDOW_S:
            return False  # a reading that came late, or failed once, is no evidence
        else:
            utilization = self._substitute_utilization(gpu)

        self.step_s, self._last_at = now - self._last_at, now
        rest = None
        if utilization is None or utilization < limits.DESKTOP_UTILIZATION:
            rest = self._idle_as(gpu, utilization)
        if rest is None:
            return self._add_active(gpu, now, utilization or 0)
        self._add_idle(gpu, now, rest)
        return self.state == rest

    def _idle_as(self, gpu: Gpu, utilization: float | None) -> str | None:
        """The state that this sample suggests, unless it shows work."""
        rest = resting_state(gpu, self.state)
        if utilization is None:
            return rest if rest == states.FREE else states.UNKNOWN
        stays = rest == states.FREE or self.state in _RESTING
        most = limits.IDLE_UTILIZATION_TO_STAY if stays else limits.IDLE_UTILIZATION
        is_desktop = rest == states.FREE and gpu.processes
        return rest if utilization <= most or is_desktop else None

    def _substitute_utilization(self, gpu: Gpu) -> float | None:
        """A substitute for utilisation, which MIG hides. Power can show work, but never the lack of it."""
        if gpu.sm_activity is not None:
            return gpu.sm_activity
        full_w = self._scale.full_power_w
        return 100 if full_w and (gpu.power_w or 0) > limits.WORKING_POWER * full_w else None

    def _add_idle(self, gpu: Gpu, now: float, rest: str) -> None:
        if self._idle_from is None:
            self._idle_from = now
        self._spins = 0
        state, idle_s = self.state, now - self._idle_from
        if idle_s >= limits.WINDOW_S:
            self._samples = 0
        elif self._samples and rest != states.UNKNOWN:
            self._average(0, None if self.filled is None else 0)

        if rest == state:
            self._crossed_at = None
        elif state in states.WORKING:
            vacated = rest == states.FREE and gpu.processes_listed
            if idle_s >= (limits.CLEAR_S if vacated else limits.WINDOW_S):
                self._enter(rest, self._idle_from)
                self._samples = 0
        elif state == states.STALLED:
            if self._stall_is_over(now):
                self._enter(rest, self._idle_from)
        elif not state or (state == states.FREE and rest == states.PARKED):
            self._enter(rest, now)  # people act on `free`, so it ends at once
        else:
            self._switch(rest, now, limits.CLEAR_S)

    def _add_active(self, gpu: Gpu, now: float, utilization: float) -> bool:
        self._idle_from = None
        power_share = limits.STALL_POWER_TO_STAY if self.state == states.STALLED else limits.STALL_POWER
        if utilization < limits.STALL_UTILIZATION or not is_spinning(gpu, self._scale, power_share):
            self._spins = 0
        elif self._add_spinning(gpu, now) or self.state in states.WORKING:
            return self.state == states.STALLED
        self._add_working(gpu, now, utilization)
        return self.state in states.WORKING

    def _add_working(self, gpu: Gpu, now: float, utilization: float) -> None:
        if not self._samples:
            self._woke_at = now
        self._average(utilization, fill(gpu, self._scale))
        state, verdict = self.state, self._verdict()
        if verdict == state:
            self._crossed_at = None
        elif state in states.WORKING:
            self._switch(verdict, now, 0 if now - self._woke_at < limits.SETTLE_S else limits.SWITCH_S)
        elif state == states.STALLED:
            if self._stall_is_over(now):
                self._enter(verdict, self._woke_at)
        elif state != states.PARKED:
            self._enter(verdict, now)
        elif max(now - self._woke_at, self.step_s) >= limits.WAKE_S:  # a sparse sample is long in itself
            self._enter(verdict, self._woke_at)

    def _add_spinning(self, gpu: Gpu, now: float) -> bool:
        """Counts a spinning sample, and tells whether the GPU is now stalled."""
        reading = (gpu.energy_j, gpu.power_w)
        if not self._spins:
            self._spin_from, self._spins = now, 1
        elif gpu.energy_j is None or reading != self._reading:  # an exporter's repeat is no new evidence
            self._spins += 1
        self._reading, self._spin_last = reading, now
        needed_s = limits.STALL_S if self._spins >= limits.STALL_SAMPLES else limits.STALL_REPEATS_S
        sure = now - self._spin_from >= needed_s
        if self.state != states.STALLED:
            if not (sure or (self._may_presume and self._is_first_reading(now))):
                return False
            self._enter(states.STALLED, self._spin_from)
            self.confirmed = False
        self.confirmed |= sure
        self._samples = 0
        return True

    def _is_first_reading(self, now: float) -> bool:
        return not self.state or (self.state == states.UNKNOWN and now - self.started_at < limits.WINDOW_S)

    def _stall_is_over(self, now: float) -> bool:
        return not self.confirmed or now - self._spin_last >= limits.CLEAR_S

    def _average(self, utilization: float, filled: float | None) -> None:
        """A plain mean of the first samples, which then turns into an exponential one."""
        self._samples += 1
        weight = 1 - math.exp(-self.step_s / limits.SMOOTHING_S)
        if weight * self._samples < 1:
            weight = 1 / self._samples
        self.utilization += (utilization - self.utilization) * weight
        if filled is None or self.filled is None:
            self.filled = filled
        else:
            self.filled += (filled - self.filled) * weight

    def _verdict(self) -> str:
        if self.state == states.LIGHT:
            utilization, filled = limits.LIGHT_UTILIZATION_TO_STAY, limits.LIGHT_ACTIVITY_TO_STAY
        else:
            utilization, filled = limits.LIGHT_UTILIZATION, limits.LIGHT_ACTIVITY
        is_light = self.utilization < utilization or (self.filled is not None and self.filled < filled)
        return states.LIGHT if is_light else states.BUSY

    def _switch(self, state: str, now: float, after_s: float) -> None:
        if self._crossed_at is None:
            self._crossed_at = now
        if now - self._crossed_at >= after_s:
            self._enter(state, self._crossed_at)

    def _enter(self, state: str, since: float) -> None:
        self.state, self.since = state, max(since, self.since)
        self.confirmed = True
        self._crossed_at = None
