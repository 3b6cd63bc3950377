"""Collects the driver's Xid errors."""

import contextlib
import ctypes
import threading
from collections import deque
from typing import Any

import pynvml as nvml

_MOST_WAITING = 32  # a failing GPU can send thousands
_MOST_AT_ONCE = 1024
_TURN_S = 0.2


class Xids:
    """One event set for all the GPUs, in which the driver queues their Xids.

    Nobody waits on it: a wait holds the set, and a GPU that registers meanwhile spins until it is over.
    """

    def __init__(self) -> None:
        self._events: Any = None
        self._turn = threading.Lock()
        self._inboxes: dict[int | None, deque[int]] = {}

    @staticmethod
    def inbox() -> deque[int]:
        return deque(maxlen=_MOST_WAITING)

    def register(self, handle: Any, inbox: deque[int]) -> bool:
        """False if another thread is stuck in the set, which must not cost this GPU its row."""
        if not self._turn.acquire(timeout=_TURN_S):
            return False
        try:
            self._events = self._events or nvml.nvmlEventSetCreate()
            nvml.nvmlDeviceRegisterEvents(handle, nvml.nvmlEventTypeXidCriticalError, self._events)
            self._inboxes[_address(handle)] = inbox
        finally:
            self._turn.release()
        return True

    def collect(self) -> None:
        """Moves the queued Xids to their GPUs' inboxes."""
        if not (self._inboxes and self._turn.acquire(timeout=_TURN_S)):
            return
        try:
            with contextlib.suppress(nvml.NVMLError):  # a timeout says that the queue is empty
                for _ in range(_MOST_AT_ONCE):
                    self._deliver(nvml.nvmlEventSetWait_v2(self._events, 0))
        finally:
            self._turn.release()

    def close(self) -> None:
        """Only once no thread can register any more."""
        if self._events:
            with contextlib.suppress(nvml.NVMLError):
                nvml.nvmlEventSetFree(self._events)

    def _deliver(self, event: Any) -> None:
        inbox = self._inboxes.get(_address(event.device))
        if inbox is not None and 0 < event.eventData < 2**16 and event.eventData not in inbox:
            inbox.append(event.eventData)


def _address(handle: Any) -> int | None:
    return ctypes.cast(handle, ctypes.c_void_p).value
