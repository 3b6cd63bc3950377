"""Watches the GPUs' memory between snapshots."""

import time
from collections.abc import Callable

from gputop.sources.local.driver import Driver
from gputop.sources.local.threads import Crew

_LATE_S = 0.02


class MemoryWatch:
    """One thread for all the GPUs, since waking one for each costs several times as much.

    A slow or hung GPU holds it up. It is then `behind`, and each GPU's own thread watches for itself.
    """

    def __init__(self, crew: Crew, driver: Driver, period_s: float) -> None:
        self.period_s = period_s
        self.glances: list[Callable[[], None]] = []
        self._crew, self._stop = crew, crew.bell()
        self._began_at = time.monotonic()
        self._slow = False
        driver.start("memory", self._run)

    def behind(self) -> bool:
        return self._slow or time.monotonic() - self._began_at > 2 * self.period_s + _LATE_S

    def _run(self) -> None:
        while not self._crew.stopped:
            self._began_at = time.monotonic()
            for glance in self.glances:
                glance()
            took_s = time.monotonic() - self._began_at
            self._slow = took_s > self.period_s + _LATE_S
            self._stop.wait(self.period_s - took_s % self.period_s)
