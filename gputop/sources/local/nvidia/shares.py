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
_INFO = struct.Struct("QII24x")  # nvmlProcessUtilizationInfo_v1_t: timeStamp, pid and smUtil
_SM = quantities(Process)["sm_percent"]
_WINDOW_S = 1.1  # cards take up to a second over one sample
_EVERY_S = 4.8  # a little under five, so that it does not slip by one interval
_Sample = tuple[int, int, int]  # PID, time and share


class _InfoRequest(ctypes.Structure):
    """nvmlProcessesUtilizationInfo_v1_t. The binding's wrapper makes two calls, and takes no buffer."""

    _fields_ = (
        ("version", ctypes.c_uint),
        ("count", ctypes.c_uint),
        ("since", ctypes.c_ulonglong),
        ("samples", ctypes.c_void_p),
    )


_INFO_VERSION = 1 << 24 | ctypes.sizeof(_InfoRequest)


class ShareReader:
    """Reads one GPU's shares every few seconds, and sooner where the last ones would mislead."""

    def __init__(self, calls: NvmlCalls, handle: Any, *, each_time: bool) -> None:
        self._calls, self._handle = calls, handle
        self._every_s = 0 if each_time else _EVERY_S
        self._records = RecordBuffer()
        self._ways = [self.by_older_call, self.by_newer_call]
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
            self._shares = self._ask()
        return self._shares

    def _ask(self) -> dict[int, int | None] | None:
        """Blackwell may refuse the older call. Whichever has answered is asked first the next time."""
        # Not the last timestamp seen: that would be in the future after the wall clock steps back.
        since = int((time.time() - _WINDOW_S) * 1e6)
        for call in self._ways:
            if (samples := self._calls.ask(call, since)) is not None:
                self._ways.sort(key=lambda way: way != call)
                # Sorted, so that each PID's newest comes last.
                return {pid: share if share <= _SM.high else None for pid, _, share in sorted(samples)}
        return None

    def by_older_call(self, since: int) -> list[_Sample]:
        function, seen = symbol("nvmlDeviceGetProcessUtilization"), ctypes.c_ulonglong(since)
        raw = self._records.fetch(lambda count, out: function(self._handle, out, count, seen), _SHARE.size)
        return list(_SHARE.iter_unpack(raw))

    def by_newer_call(self, since: int) -> list[_Sample]:
        function = symbol("nvmlDeviceGetProcessesUtilizationInfo")

        def call(count: Any, out: Any) -> int:
            request = _InfoRequest(_INFO_VERSION, count.contents.value, since, ctypes.addressof(out))
            status: int = function(self._handle, ctypes.byref(request))
            count.contents.value = request.count
            return status

        samples = _INFO.iter_unpack(self._records.fetch(call, _INFO.size))
        return [(pid, at, share) for at, pid, share in samples]
