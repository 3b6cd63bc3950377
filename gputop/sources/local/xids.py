"""Listens for the driver's Xid errors."""

import contextlib
import ctypes
import threading
from collections import deque
from typing import Any

import pynvml as nvml

_MOST_WAITING = 32  # a failing GPU can send thousands


class Xids:
    """One event set for all the GPUs, so that listening costs one thread."""

    def __init__(self) -> None:
        self._events: Any = None
        self._creating = threading.Lock()
        self._inboxes: dict[int | None, deque[int]] = {}

    @staticmethod
    def inbox() -> deque[int]:
        return deque(maxlen=_MOST_WAITING)

    def register(self, handle: Any, inbox: deque[int]) -> bool:
        self._inboxes[_address(handle)] = inbox
        nvml.nvmlDeviceRegisterEvents(handle, nvml.nvmlEventTypeXidCriticalError, self._event_set())
        return True

    def listen(self, seconds: float) -> bool:
        """Waits for one Xid. False if the driver would not wait."""
        try:
            event = nvml.nvmlEventSetWait_v2(self._event_set(), int(seconds * 1000))
        except nvml.NVMLError as error:
            return bool(error.value == nvml.NVML_ERROR_TIMEOUT)
        inbox = self._inboxes.get(_address(event.device))
        if inbox is not None and 0 < event.eventData < 2**16 and event.eventData not in inbox:
            inbox.append(event.eventData)
        return True

    def close(self) -> None:
        """Only once no thread can register any more."""
        if self._events:
            with contextlib.suppress(nvml.NVMLError):
                nvml.nvmlEventSetFree(self._events)

    def _event_set(self) -> Any:
        with self._creating:
            if not self._events:
                self._events = nvml.nvmlEventSetCreate()
            return self._events


def _address(handle: Any) -> int | None:
    return ctypes.cast(handle, ctypes.c_void_p).value
