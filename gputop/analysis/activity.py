"""Judges what a GPU has been doing: stalled, light, busy, parked, free or unknown."""

import math

from gputop import states
from gputop.analysis import thresholds as limits
from gputop.analysis.heuristics import (
    Scale,
    estimated_fill,
    fill,
    resting_state,
    substitute_utilization,
    video_utilization,
    work_level,
    work_since_last_sample,
)
from gputop.analysis.spinning import SpinWatch, traffic_has_stopped
from gputop.model import Gpu

_RESTING = (states.PARKED, states.FREE)


class Activity:
    """One unbroken watch of one GPU. The first sample decides at once; a change then has to last.

    Each sample is idle, spinning or working, or else it lacks the readings to tell and is passed over. A run
    of idle or spinning samples changes nothing until it is long enough to be a state, so a pause is never an
    event. Times are monotonic seconds.
    """

    __slots__ = (
        "_crossed_at", "_filled_at", "_had_job", "_idle_from", "_may_presume", "_measured_at", "_paused_at",
        "_resumed_at", "_samples", "_shown_from", "_sm_seen_at", "_traffic", "_was_reading_work", "_woke_at",
        "confirmed", "filled", "last_at", "latest", "momentary", "scale", "since", "spin", "started_at",
        "state", "step_s", "utilization",
    )  # fmt: skip

    def __init__(self, now: float, scale: Scale, *, may_presume_stall: bool) -> None:
        self.state = self.momentary = ""  # the latter is what the last sample alone suggested
        self.started_at = self.since = self.last_at = now
        self.confirmed = True  # False for a stall that we have not yet watched for long enough
        self.step_s = 0.0  # since the sample before
        self.latest = 0.0  # the share of time at work, by the last sample with any
        self.utilization = 0.0  # running mean, in which spinning counts as idle
        self.filled: float | None = None  # running mean of `fill`
        self.spin = SpinWatch(scale)
        self.scale = scale
        self._may_presume = may_presume_stall
        self._woke_at = self._resumed_at = self._shown_from = now
        self._measured_at = self._filled_at = self._sm_seen_at = -math.inf
        self._traffic = 0.0
        self._samples = 0  # since work began
        self._had_job = self._was_reading_work = False
        self._idle_from: float | None = None
        self._paused_at: float | None = None
        self._crossed_at: float | None = None

    def add(self, gpu: Gpu, now: float) -> bool:
        """Takes a sample. Returns whether it shows the present state, which one in a pause does not."""
        self.scale.add(gpu)
        if gpu.processes_listed:
            self._had_job = bool(gpu.processes)
        utilization = gpu.utilization
        if utilization is not None:
            self._measured_at = now
            if gpu.encoder_utilization or gpu.decoder_utilization:
                utilization = max(utilization, video_utilization(gpu))
            if utilization > limits.IDLE_UTILIZATION_TO_STAY:
                self._was_reading_work = True
                return self._add(gpu, now, utilization)
            return self._add_reading_of_idle(gpu, now, utilization)
        if now - self._measured_at >= limits.WINDOW_S:
            return self._add(gpu, now, substitute_utilization(gpu, self.scale))
        if self.scale.draws_for_work(gpu):
            self.spin.count = 0
        return self._pass_over(now)

    def _add_reading_of_idle(self, gpu: Gpu, now: float, utilization: float) -> bool:
        """Takes a sample whose utilisation reads idle.

        Utilisation covers only the end of the interval, so there may have been work before that.
        """
        has_just_stopped, self._was_reading_work = self._was_reading_work, False
        rest = resting_state(gpu, self.state)
        unseen = 0 if rest == states.FREE else min(work_since_last_sample(gpu), limits.UNSEEN_UTILIZATION)
        shows_state = self._add(gpu, now, max(utilization, unseen))
        if has_just_stopped and self.momentary in states.WORKING:
            self._show(rest, now)
            return self.state == rest
        return shows_state

    def _add(self, gpu: Gpu, now: float, utilization: float | None) -> bool:
        rest, spins, has_begun_to_wait = None, False, False
        traffic_before, self._traffic = self._traffic, gpu.memory_utilization or 0
        if utilization is None or utilization < limits.DESKTOP_UTILIZATION:
            rest = self._idle_as(gpu, utilization)
        elif utilization >= limits.STALL_UTILIZATION and self._traffic <= limits.STALL_MEMORY_TRAFFIC:
            verdict = self.spin.judge(gpu, is_stalled=self.state == states.STALLED)
            if verdict is None:
                return self._add_doubtful(now)
            spins = verdict
            has_begun_to_wait = traffic_before > limits.STALL_MEMORY_TRAFFIC and traffic_has_stopped(gpu)
        self.step_s, self.last_at = now - self.last_at, now
        if rest:
            self._add_idle(gpu, now, rest)
            return self.state == rest
        self._idle_from = None
        if not spins:
            self.spin.count = 0
            if has_begun_to_wait and self.state in states.WORKING:
                self._show(states.LIGHT, now)
                self._add_pause(now)
                return False
        elif self._add_spinning(gpu, now) or self.state in states.WORKING:
            return self.state == states.STALLED
        self._add_working(gpu, now, utilization or 0, 0 if spins else self._fill(gpu, now, utilization or 0))
        return self.state in states.WORKING

    def _pass_over(self, now: float) -> bool:
        """Skips a sample. A reading that came late, or failed once, neither starts a stall nor ends one."""
        if self.spin.count:
            self.spin.last_at = now
        return False

    def _add_doubtful(self, now: float) -> bool:
        """A sample that may be spinning or working. It is passed over, unless they all are."""
        if self.state and now - self.last_at < max(limits.WINDOW_S, 2.5 * self.step_s):
            return self._pass_over(now)
        if self.state != states.UNKNOWN:
            self._enter(states.UNKNOWN, self.last_at)
        self.momentary, self.spin.count, self._samples = states.UNKNOWN, 0, 0
        return False

    def _idle_as(self, gpu: Gpu, utilization: float | None) -> str | None:
        """The state that this sample suggests, unless it shows work."""
        rest = resting_state(gpu, self.state)
        if rest == states.FREE and self._had_job and not gpu.processes_listed and self.state != states.FREE:
            rest = states.UNKNOWN  # a small job may still be there
        if utilization is None:
            return rest if rest == states.FREE else states.UNKNOWN
        stays = rest == states.FREE or self.state in _RESTING
        most = limits.IDLE_UTILIZATION_TO_STAY if stays else limits.IDLE_UTILIZATION
        if utilization <= most:
            return rest
        is_desktop = rest == states.FREE and any(process.kind == "graphics" for process in gpu.processes)
        return rest if is_desktop else None

    def _fill(self, gpu: Gpu, now: float, utilization: float) -> float | None:
        """None if a reading that it rests on has just gone missing, since an estimate is no substitute."""
        if gpu.sm_activity is not None:
            self._sm_seen_at = now
            was_paused = self.momentary not in states.WORKING or self._paused_at is not None
            if self.state and (was_paused or utilization > 2 * self.latest):
                # SM activity is a mean over the interval, most of which may have come before this work.
                return max(fill(gpu), estimated_fill(gpu, self.scale) or 0)
            return fill(gpu)
        return None if now - self._sm_seen_at < limits.WINDOW_S else estimated_fill(gpu, self.scale)

    def _add_idle(self, gpu: Gpu, now: float, rest: str) -> None:
        if self._idle_from is None:
            self._idle_from = now
        self.spin.count = 0
        self._show(rest, now)
        state, idle_s = self.state, now - self._idle_from
        if idle_s >= limits.WINDOW_S:
            self._samples = 0
        elif self._samples and rest != states.UNKNOWN:
            self._add_pause(now)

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
        elif now - self._shown_from >= limits.CLEAR_S:
            self._enter(rest, self._shown_from)

    def _add_pause(self, now: float) -> None:
        """An idle or spinning sample amid work. It can make the GPU light, but only once work resumes."""
        if self._paused_at is None:
            self._paused_at = now
        self._average(now, 0, None if self.filled is None else 0)
        if work_level(self.utilization, self.filled, self.state) == self.state:
            self._crossed_at = None
        elif self._crossed_at is None and self.state in states.WORKING:
            self._crossed_at = now

    def _add_working(self, gpu: Gpu, now: float, utilization: float, filled: float | None) -> None:
        state, self.latest = self.state, utilization
        momentary = work_level(utilization, self.filled if filled is None else filled, self.momentary)
        if (
            momentary == state == self.momentary
            and self._crossed_at is self._paused_at is None
            and self._samples
        ):
            self._average(now, utilization, filled)  # more of the same cannot move the mean across
            return
        if not self._samples:
            self._woke_at = self._resumed_at = now
            self._paused_at = None
        elif self._paused_at is not None:
            if now - self._paused_at <= self._paused_at - self._resumed_at:
                self._crossed_at = None  # it had worked for longer than it paused
            self._resumed_at, self._paused_at = now, None
        is_starting = now - self._woke_at < limits.START_S or state in _RESTING
        if is_starting and momentary == states.BUSY and self.momentary == states.LIGHT:
            self._samples = 0  # the samples so far were only its ramp
        self._show(momentary, now)
        self._average(now, utilization, filled)

        verdict = work_level(self.utilization, self.filled, state)
        if verdict == state:
            self._crossed_at = None
        elif state in states.WORKING:
            is_guess = is_starting and (verdict == states.BUSY or now - self.started_at < limits.SETTLE_S)
            self._switch(verdict, now, 0 if is_guess else limits.SWITCH_S)
        elif state == states.STALLED:
            if self._stall_is_over(now):
                self._enter(verdict, self._woke_at)
        else:
            self._wake(gpu, now, verdict)

    def _wake(self, gpu: Gpu, now: float, verdict: str) -> None:
        """Work on a GPU that had none. A job is only starting until it is busy, or stays light."""
        worked_s = max(now - self._woke_at, self.step_s)  # a sparse sample is long in itself
        is_held = self.state in _RESTING and resting_state(gpu, self.state) == states.PARKED
        if verdict == states.LIGHT and is_held and worked_s < limits.START_S:
            if self.state == states.FREE:
                self._enter(states.PARKED, now)
        elif self.state != states.PARKED or worked_s >= limits.WAKE_S:
            self._enter(verdict, self._woke_at)

    def _add_spinning(self, gpu: Gpu, now: float) -> bool:
        """Counts a spinning sample, and tells whether the GPU is now stalled."""
        sure = self.spin.add(gpu, now)
        if self.state != states.STALLED:
            if not (sure or (self._may_presume and self._is_first_reading(now))):
                if self.state in states.WORKING:
                    self._show(states.LIGHT, now)
                    self._add_pause(now)
                return False
            self._enter(states.STALLED, self.spin.since)
            self.confirmed = False
        self.confirmed |= sure
        self.momentary, self._samples = states.STALLED, 0
        return True

    def _is_first_reading(self, now: float) -> bool:
        return not self.state or (self.state == states.UNKNOWN and now - self.started_at < limits.WINDOW_S)

    def _stall_is_over(self, now: float) -> bool:
        return not self.confirmed or now - self.spin.last_at >= limits.CLEAR_S

    def _average(self, now: float, utilization: float, filled: float | None) -> None:
        """A plain mean of the first samples, which then turns into an exponential one."""
        self._samples += 1
        weight = 1 - math.exp(-self.step_s / limits.SMOOTHING_S)
        if weight * self._samples < 1:
            weight = 1 / self._samples
        self.utilization += (utilization - self.utilization) * weight
        if filled is not None:
            self.filled = filled if self.filled is None else self.filled + (filled - self.filled) * weight
            self._filled_at = now
        elif self._samples == 1 or now - self._filled_at > max(limits.WINDOW_S, 1.5 * self.step_s):
            self.filled = None

    def _show(self, momentary: str, now: float) -> None:
        if momentary != self.momentary:
            self.momentary, self._shown_from = momentary, now

    def _switch(self, state: str, now: float, after_s: float) -> None:
        if self._crossed_at is None:
            self._crossed_at = now
        if now - self._crossed_at >= after_s:
            # The mean crosses its threshold some seconds after the readings do.
            self._enter(state, min(self._crossed_at, self._shown_from if self.momentary == state else now))

    def _enter(self, state: str, since: float) -> None:
        self.state, self.since = state, max(since, self.since)
        self.confirmed = True
        self._crossed_at = None
