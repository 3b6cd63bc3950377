"""Which clock or power limit to try next, and which was best.

It assumes that a lower setting is never faster, and that energy has one minimum. Where noise breaks that,
the answer is still a setting that was run and measured.
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

MAX_TRIALS = 8  # besides the baseline
USUAL_NOISE = 0.02  # two runs of one command often differ by this much
_FIRST_STEP = 0.15  # as shares of the top setting; a very slow run wastes the user's time
_LONGEST_STEP = 0.25
_TIE = 0.002
_EDGE = 0.1  # a guess stays this far inside its bracket, so that a wrong model still narrows it


@dataclass(frozen=True)
class Trial:
    """The runs at one setting, in MHz or W. The baseline's setting is None."""

    setting: int | None
    durations_s: tuple[float, ...]
    energies_j: tuple[float, ...]
    held_back: str | None = None  # the throttle reason that kept a run from its setting

    @property
    def duration_s(self) -> float:
        return fmean(self.durations_s)

    @property
    def energy_j(self) -> float:
        return fmean(self.energies_j)


@dataclass(frozen=True)
class Search:
    """The trials so far. `max_slowdown` is a fraction of the baseline's time."""

    baseline: Trial
    max_slowdown: float
    trials: tuple[Trial, ...] = ()

    def with_spare_baseline(self, duration_s: float, energy_j: float) -> "Search":
        """A copy with one more baseline run, less the slowest: a slow baseline flatters every trial."""
        runs = list(zip(self.baseline.durations_s, self.baseline.energies_j, strict=True))
        runs.append((duration_s, energy_j))
        runs.remove(max(runs))
        durations_s, energies_j = zip(*runs, strict=True)
        return replace(self, baseline=Trial(None, durations_s, energies_j))

    def allows(self, trial: Trial) -> bool:
        return trial.duration_s <= self._time_limit()

    def best(self) -> Trial:
        """The allowed trial that used least energy, which may be the baseline. None that was held back."""
        return min(
            filter(self.allows, (self.baseline, *self._sound_trials())), key=lambda trial: trial.energy_j
        )

    def saving_is_noise(self) -> bool:
        """Whether repeats of one setting differ by as much as the best one saves."""
        best = self.best()
        noise = sum(max(trial.energies_j) - min(trial.energies_j) for trial in (self.baseline, best))
        return best is not self.baseline and self.baseline.energy_j - best.energy_j <= noise

    def timing_noise(self) -> float:
        """The most by which a lower setting beat a higher one, which only chance explains. A fraction."""
        falling = (self.baseline, *sorted(self._sound_trials(), key=lambda trial: -(trial.setting or 0)))
        pairs = itertools.combinations(falling, 2)
        return max([0.0, *(1 - lower.duration_s / higher.duration_s for higher, lower in pairs)])

    def tolerable_noise(self) -> float:
        """The fraction of noise in the times above which it can change which settings are allowed."""
        return max(USUAL_NOISE, self.max_slowdown / 2)

    def next_setting(self, settings: Sequence[int], top: float) -> int | None:
        """One of `settings`, or None when done. `top` is the setting that the baseline amounts to."""
        if len(self.trials) >= MAX_TRIALS:
            return None
        sound = self._sound_trials()
        missed = {trial.setting or top for trial in self.trials if trial.held_back}
        # A card that cannot reach a setting reaches none above it, so the baseline amounts to no more.
        top = min([top, *(at for at in missed if all((trial.setting or top) < at for trial in sound))])
        settings = [setting for setting in settings if setting not in missed]
        tried = {trial.setting or top: trial for trial in (self.baseline, *sound)}
        # A card may never reach its highest settings, which then all tie. Go on from the lowest of them.
        tie = self.best().energy_j * (1 + _TIE)
        best = min(at for at, trial in tried.items() if self.allows(trial) and trial.energy_j <= tie)
        settings = [setting for setting in settings if setting not in tried]
        tried = {at: trial for at, trial in tried.items() if not self._was_unlucky(at, tried)}
        below = max((setting for setting in tried if setting < best), default=None)
        above = min((setting for setting in tried if setting > best), default=best)
        lower = [setting for setting in settings if (below or 0) < setting < best]
        higher = [setting for setting in settings if best < setting < above]
        if lower and below is None:
            return _nearest(lower, self._step_down(best, tried[best], top))
        if lower and below is not None and not self.allows(tried[below]):
            edge = _EDGE * (best - below)
            at_limit = self._at_limit(below, tried[below], best, tried[best])
            return _nearest(lower, min(max(at_limit, below + edge), best - edge))
        wider = max(lower, higher, key=len)
        return wider[len(wider) // 2] if wider else None

    def _sound_trials(self) -> list[Trial]:
        return [trial for trial in self.trials if not trial.held_back]

    def _time_limit(self) -> float:
        return self.baseline.duration_s * (1 + self.max_slowdown)

    def _was_unlucky(self, setting: float, tried: Mapping[float, Trial]) -> bool:
        """Whether it ran too slowly, though the trials on either side of it show that it need not have."""
        if self.allows(tried[setting]):
            return False
        return any(
            self.allows(slow) or self._at_limit(low, slow, high, fast) < setting
            for (low, slow), (high, fast) in itertools.product(tried.items(), repeat=2)
            if low < setting < high and self.allows(fast)
        )

    def _step_down(self, lowest: float, trial: Trial, top: float) -> float:
        if trial is self.baseline:
            return top * (1 - _FIRST_STEP)
        farthest = lowest - _LONGEST_STEP * top
        if trial.duration_s <= self.baseline.duration_s:
            return farthest
        return max(farthest, self._at_limit(lowest, trial, top, self.baseline))

    def _at_limit(self, low: float, slow: Trial, high: float, fast: Trial) -> float:
        """The setting that would take just the time allowed, if time is linear in 1/setting."""
        share = (self._time_limit() - fast.duration_s) / (slow.duration_s - fast.duration_s)
        return 1 / (1 / high + share * (1 / low - 1 / high))


def _nearest(settings: Sequence[int], wanted: float) -> int:
    return min(settings, key=lambda setting: abs(setting - wanted))
