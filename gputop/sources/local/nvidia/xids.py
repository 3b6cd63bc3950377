"""Collects the driver's Xid errors."""

import contextlib
from collections import deque
from typing import Any

import pynvml as nvml

_MOST_WAITING = 32  # a failing GPU can send thousands
_MOST_AT_ONCE = 1024


class XidQueue:
    """One GPU's Xids. Its own thread registers, and the NVML thread collects, even while the first hangs.

    A call seems to hold its event set, so that another call on it spins until the first returns. So a set
    is never waited on, never shared between GPUs, and not collected from until its registration is over.
    """

    def __init__(self) -> None:
        self._sets: deque[Any] = deque()  # a GPU that returns registers again
        self._waiting: deque[int] = deque(maxlen=_MOST_WAITING)

    def register(self, handle: Any) -> bool:
        events = nvml.nvmlEventSetCreate()
        try:
            nvml.nvmlDeviceRegisterEvents(handle, nvml.nvmlEventTypeXidCriticalError, events)
        except nvml.NVMLError:
            _free(events)
            raise
        self._sets.append(events)
        return True

    def collect(self) -> None:
        while len(self._sets) > 1:
            self._empty(replaced := self._sets.popleft())
            _free(replaced)
        if self._sets:
            self._empty(self._sets[0])

    def take(self) -> tuple[int, ...]:
        return tuple(self._waiting.popleft() for _ in range(len(self._waiting))) if self._waiting else ()

    def close(self) -> None:
        """Frees the event sets. No other thread may still be using them."""
        while self._sets:
            _free(self._sets.pop())

    def _empty(self, events: Any) -> None:
        with contextlib.suppress(nvml.NVMLError):  # a timeout says that it is empty
            for _ in range(_MOST_AT_ONCE):
                number = nvml.nvmlEventSetWait_v2(events, 0).eventData
                if 0 < number < 2**16 and number not in self._waiting:
                    self._waiting.append(number)


def _free(events: Any) -> None:
    with contextlib.suppress(nvml.NVMLError):
        nvml.nvmlEventSetFree(events)
