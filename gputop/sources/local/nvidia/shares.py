"""Each process's share of a GPU's SMs. The call costs twice as much as all of a dashboard's others."""

import ctypes
import math
import struct
import time
from typing import Any

from gputop.analysis.thresholds import IDLE_UTILIZATION_TO_STAY
from gputop.model import Process, quantities
from gputop.sources.local.backend import Listing, ProcessKey
from gputop.sources.local.nvidia.calls import NvmlCalls, symbol
from gputop.sources.local.nvidia.process_lists import RecordBuffer

_SHARE = struct.Struct("I4xQI12x")  # nvmlProcessUtilizationSample_t: pid, timeStamp and smUtil
_SM = quantities(Process)["sm_percent"]
_WINDOW_S = 1.1  # cards take up to a second over one sample
_EVERY_S = 4.8  # a little under five, so that it does not slip by one interval


class ShareReader:
    """Reads one GPU's shares every few seconds, and sooner where the last ones would mislead."""

    def __init__(self, calls: NvmlCalls, handle: Any, *, each_time: bool) -> None:
        self._calls, self._handle = calls, handle
        self._every_s = 0 if each_time else _EVERY_S
        self._records = RecordBuffer()
        self._shares: dict[int, int | None] | None = None
        self._read_at = -math.inf
        self._processes: set[ProcessKey] = set()
        self._was_idle = False

    def read(self, now: float, figures: dict[str, Any], listing: Listing) -> dict[int, int | None] | None:
        """The shares by PID, without the idle processes. None if they are unknown."""
        idle = figures.get("utilization", math.inf) <= IDLE_UTILIZATION_TO_STAY
        # Without SM activity, only the shares show work that falls between two readings of utilisation.
        state_needs_them = idle and "sm_activity" not in figures
        outdated = idle != self._was_idle or not listing.keys() <= self._processes
        if self._shares is None or state_needs_them or outdated or now - self._read_at >= self._every_s:
            self._read_at, self._was_idle, self._processes = now, idle, set(listing)
            self._shares = self._calls.ask(self._ask_driver)
        return self._shares

    def _ask_driver(self) -> dict[int, int | None]:
        samples = sorted(_SHARE.iter_unpack(self._fetch()))  # so each PID's newest comes last
        return {pid: share if share <= _SM.high else None for pid, _, share in samples}

    def _fetch(self) -> bytes:
        function = symbol("nvmlDeviceGetProcessUtilization")
        # Not the last timestamp seen: that would be in the future after the wall clock steps back.
        since = ctypes.c_ulonglong(int((time.time() - _WINDOW_S) * 1e6))
        return self._records.fetch(lambda count, out: function(self._handle, out, count, since), _SHARE.size)
