"""Collects the driver's Xid errors, from the three kinds of event that carry them."""

import contextlib
import ctypes
import math
import time
from collections import deque
from typing import Any

import pynvml as nvml

from gputop.analysis.thresholds import XID_S

_MOST_WAITING = 32  # a failing GPU can send thousands
_MOST_AT_ONCE = 1024
_XID, _UNAVAILABLE, _RECOVERY = 0x8, 0x4000, 0x8000  # event types; older bindings lack their names
_RECOVERY_CHANGED = 154


class XidQueue:
    """The Xids of one GPU that no snapshot has taken yet."""

    def __init__(self) -> None:
        self.uuid: str | None = None
        self.unavailable_until = -math.inf  # the driver gave up on the GPU, and named no Xid
        self._waiting: deque[int] = deque(maxlen=_MOST_WAITING)

    def add(self, event: Any) -> None:
        number = _RECOVERY_CHANGED if event.eventType == _RECOVERY else event.eventData
        if not 0 < number < 2**16:
            if event.eventType == _UNAVAILABLE:
                self.unavailable_until = time.monotonic() + XID_S
        elif number not in self._waiting:
            self._waiting.append(number)

    def take(self) -> tuple[int, ...]:
        return tuple(self._waiting.popleft() for _ in range(len(self._waiting))) if self._waiting else ()


class XidCollector:
    """Every GPU's event set. A GPU's own thread registers, and the NVML thread collects, even while it hangs.

    A call seems to hold its event set, so that another call on it spins until the first returns. So a set
    is never waited on, never shared between GPUs, and not collected from until its registration is over.
    """

    def __init__(self) -> None:
        self._sets: dict[XidQueue, deque[Any]] = {}  # a GPU that returns registers again
        self._queues: dict[int | None, XidQueue] = {}  # by the address of the GPU's handle

    def register(self, handle: Any, queue: XidQueue) -> bool:
        wanted = _XID
        with contextlib.suppress(nvml.NVMLError):  # one unsupported type would void the whole registration
            wanted |= nvml.nvmlDeviceGetSupportedEventTypes(handle) & (_UNAVAILABLE | _RECOVERY)
        events = nvml.nvmlEventSetCreate()
        try:
            nvml.nvmlDeviceRegisterEvents(handle, wanted, events)
        except nvml.NVMLError:
            _free(events)
            raise
        self._queues[_address(handle)], queue.unavailable_until = queue, -math.inf
        self._sets.setdefault(queue, deque()).append(events)
        return True

    def collect(self) -> None:
        for queue, sets in list(self._sets.items()):
            while len(sets) > 1:
                self._empty(replaced := sets.popleft(), queue)
                _free(replaced)
            if sets:
                self._empty(sets[0], queue)

    def close(self) -> None:
        """Frees the event sets. No other thread may be using NVML."""
        self._queues.clear()
        while self._sets:
            for events in self._sets.popitem()[1]:
                _free(events)

    def _empty(self, events: Any, owner: XidQueue) -> None:
        with contextlib.suppress(nvml.NVMLError):  # a timeout says that it is empty
            for _ in range(_MOST_AT_ONCE):
                event = nvml.nvmlEventSetWait_v2(events, 0)
                if queue := self._queue_for(event.device, owner):
                    queue.add(event)

    def _queue_for(self, handle: Any, owner: XidQueue) -> XidQueue | None:
        """The queue of the GPU that an event names. None for a GPU that is not watched."""
        if queue := self._queues.get(_address(handle)):
            return queue
        with contextlib.suppress(nvml.NVMLError):
            uuid = nvml.nvmlDeviceGetUUID(handle) if handle else ""
            if uuid.startswith("GPU-") and owner.uuid not in (uuid, None):  # else it may be a MIG instance
                return None
        return owner


def _address(handle: Any) -> int | None:
    return ctypes.cast(handle, ctypes.c_void_p).value


def _free(events: Any) -> None:
    with contextlib.suppress(nvml.NVMLError):
        nvml.nvmlEventSetFree(events)
