"""Lets a laptop's GPU sleep. Reading it wakes it, so only sysfs is asked whether it does."""

import math
from typing import Any

from gputop.analysis.thresholds import IDLE_UTILIZATION
from gputop.sources.local import pci
from gputop.sources.local.backend import DeviceReading

_IDLE_S = 10
_FALL_ASLEEP_S = 25  # the driver waits for a quiet spell of its own, and then the kernel does
_LONGEST_IDLE_S = 640


class SleepWatch:
    """Says when one GPU must be left alone: while it sleeps, and for a while once it has been idle."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._idle_since: float | None = None
        self._left_until = -math.inf
        self._patience_s = _IDLE_S

    def rest(self, now: float) -> dict[str, Any] | None:
        """The fields of Gpu that stand in for a reading, or None if it may be read."""
        if pci.is_suspended(self.folder):
            self._idle_since, self._left_until, self._patience_s = None, -math.inf, _IDLE_S
            return {"asleep": True}
        if self._idle_since is not None and now - self._idle_since >= self._patience_s:
            self._idle_since, self._left_until = None, now + _FALL_ASLEEP_S
            # If it stays awake, something else is the cause, such as a screen. So we try less often.
            self._patience_s = min(4 * self._patience_s, _LONGEST_IDLE_S)
        return {"left_alone": True} if now < self._left_until else None

    def add(self, now: float, reading: DeviceReading) -> None:
        """Takes a reading. A display server keeps a few MiB on a GPU, which sleeps all the same."""
        has_job = any(listed.kind != "graphics" for listed in reading.listing.values())
        work = (reading.values.get(f"{engine}utilization", 0) for engine in ("", "encoder_", "decoder_"))
        if has_job or "utilization" not in reading.values or max(work) > IDLE_UTILIZATION:
            self._idle_since = None
        elif self._idle_since is None:
            self._idle_since = now
