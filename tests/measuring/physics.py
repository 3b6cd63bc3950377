"""The stand-in driver's model of time and power, as formulas."""

from gputop.analysis.search import Trial
from tests.rig.machine import CARDS


class Card:
    """One second of work at the top clock, where it draws `load` times the card's power limit."""

    def __init__(self, name, knob, load=600 / 700, clock_bound=0.6):
        self._card, self._knob, self._bound = CARDS[name], knob, clock_bound
        self._limit = self._card["default_limit_w"]
        self._load_w = load * self._limit
        self._clocks = range(self._card["max_mhz"], self._card["min_mhz"] - 1, -15)
        if knob == "clock":
            self.settings, self.top = self._clocks[::-1], self._card["max_mhz"]
        else:
            self.settings = range(self._card["min_limit_w"], self._limit + 1, 5)
            self.top = min(self._limit, self._load_w)

    def trial(self, setting):
        lock = setting if setting and self._knob == "clock" else self._clocks[0]
        limit = setting if setting and self._knob == "power" else self._limit
        mhz = next((f for f in self._clocks if f <= lock and self._watts(f) <= limit), self._clocks[-1])
        seconds = 1 - self._bound + self._bound * self._clocks[0] / mhz
        return Trial(setting, (seconds,), (seconds * self._watts(mhz),))

    def saving(self, setting):
        return 1 - self.trial(setting).energy_j / self.trial(None).energy_j

    def best_saving(self, max_slowdown):
        allowed = self.trial(None).duration_s * (1 + max_slowdown)
        return max(self.saving(s) for s in (None, *self.settings) if self.trial(s).duration_s <= allowed)

    def _watts(self, mhz):
        idle = self._card["idle_w"]
        return idle + (self._load_w - idle) * (0.3 + 0.7 * (mhz / self._clocks[0]) ** 3)
