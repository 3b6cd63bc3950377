"""What the driver says about a GPU's processes."""

import ctypes
import functools
import math
import struct
from collections.abc import Callable
from typing import Any

import pynvml as nvml

from gputop.model import Process, quantities
from gputop.sources.local.backend import ListedProcess, Listing, larger
from gputop.sources.local.nvidia.calls import NvmlCalls, check, exports, symbol
from gputop.sources.local.nvidia.readings import MIB

_LISTS = {"compute": "Compute", "graphics": "Graphics", "mps": "MPSCompute"}
_RECORD = struct.Struct("I4xQ8x")  # nvmlProcessInfo_v2_t: pid and usedGpuMemory
_WIDEST_RECORD = 40
_MOST_RECORDS = 2**17
_HIGHEST_PID = 2**22
_MEMORY = quantities(Process)["memory_mib"]
_EMPTY_LIST_S = 5


class RecordBuffer:
    """A buffer that is kept between calls, so that a list costs one call instead of two."""

    def __init__(self) -> None:
        self._room = 128
        self._buffer = ctypes.create_string_buffer(self._room * _WIDEST_RECORD)

    def fetch(self, call: Callable[[Any, Any], int], size: int) -> bytes:
        while True:
            count = ctypes.c_uint(self._room)
            status = call(ctypes.pointer(count), self._buffer)
            if status != nvml.NVML_ERROR_INSUFFICIENT_SIZE or self._room >= _MOST_RECORDS:
                break
            self._room = min(2 * max(self._room, count.value), _MOST_RECORDS)
            self._buffer = ctypes.create_string_buffer(self._room * _WIDEST_RECORD)
        if status == nvml.NVML_ERROR_NOT_FOUND:
            return b""
        check(status)
        return bytes(memoryview(self._buffer)[: min(count.value, self._room) * size])


@functools.cache
def _list_function(kind: str) -> Any:
    # Early 535 drivers write a wider record from _v3, and only they have one of these without the other.
    wide = exports("nvmlDeviceGetConfComputeMemSizeInfo") and not exports(
        "nvmlDeviceGetRunningProcessDetailList"
    )
    name = f"nvmlDeviceGet{_LISTS[kind]}RunningProcesses"
    return symbol(f"{name}_v3" if not wide and exports(f"{name}_v3") else f"{name}_v2")


class ProcessLists:
    """The compute, graphics and MPS lists of a GPU or MIG instance, merged."""

    def __init__(self, calls: NvmlCalls, handle: Any, mig_uuid: str | None = None) -> None:
        self._calls, self._handle, self._mig_uuid = calls, handle, mig_uuid
        self._records = RecordBuffer()
        self._fetchers = {kind: functools.partial(self._fetch, kind) for kind in _LISTS}
        self._raw: dict[str, bytes | None] = {}
        self._listing: Listing = {}
        self._is_scrambled = False  # a record has an impossible PID, so some process is missing
        self._used_mib: float | None = None
        self._all_read_at = -math.inf

    def read(self, now: float, used_mib: float | None) -> tuple[Listing, bool]:
        """The processes, and whether that is all of them."""
        # Lists are costly, and a newcomer to an empty one shows in the memory first.
        read_all = used_mib is None or used_mib != self._used_mib or now - self._all_read_at > _EMPTY_LIST_S
        if read_all:
            self._used_mib, self._all_read_at = used_mib, now
        raw = {
            kind: self._calls.ask(fetch)
            if read_all or self._raw[kind] != b"" or (kind == "compute" and not self._mig_uuid)
            else b""
            for kind, fetch in self._fetchers.items()
        }
        if raw != self._raw:
            self._raw, self._listing = raw, self._merge(raw)
        failed = any(raw[kind] is None and self._calls.supports(self._fetchers[kind]) for kind in raw)
        return self._listing, raw["compute"] is not None and not (failed or self._is_scrambled)

    def _fetch(self, kind: str) -> bytes:
        return self._records.fetch(functools.partial(_list_function(kind), self._handle), _RECORD.size)

    def _merge(self, raw: dict[str, bytes | None]) -> Listing:
        """One listing. Each list gives a process's whole memory, so the figures are never added."""
        listing: Listing = {}
        self._is_scrambled = False
        for kind, records in raw.items():
            for pid, used in _RECORD.iter_unpack(records or b""):
                if not 0 < pid <= _HIGHEST_PID:
                    self._is_scrambled = True
                    continue
                mib = used / MIB if _MEMORY.allows(used / MIB) else None
                earlier = listing.get((pid, self._mig_uuid), ListedProcess(kind, None))
                both = earlier.kind != kind and kind == "graphics"
                listing[pid, self._mig_uuid] = ListedProcess(
                    "compute+graphics" if both else kind, larger(mib, earlier.memory_mib)
                )
        return listing
