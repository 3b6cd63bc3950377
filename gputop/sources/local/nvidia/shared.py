"""What all the NVIDIA GPUs of one source share."""

import contextlib
from collections.abc import Callable
from typing import Any

import pynvml as nvml

from gputop.model import ErrorKind
from gputop.sources.local.backend import Device, DeviceFailure
from gputop.sources.local.nvidia.calls import NvmlCalls
from gputop.sources.local.nvidia.session import NvmlSession
from gputop.sources.local.nvidia.xids import XidCollector


class SharedDriver:
    """The NVML session, the event sets, and which GPU has which place."""

    def __init__(self, forget_handles: Callable[[], None], *, attach_all: bool) -> None:
        self.session = NvmlSession(self._forget, attach_all=attach_all)
        self.xids = XidCollector()
        self.uuids: dict[int, str] = {}  # by index, as first seen
        self.readers: set[Device] = set()  # the GPUs that need the session
        self._forget_handles = forget_handles

    def release(self, device: Device) -> None:
        """Notes that a GPU is to be left alone. NVML is shut down once all are."""
        self.readers.discard(device)
        if not self.readers:
            self.session.close()

    def find(self, calls: NvmlCalls, index: int) -> Any:
        """The handle of the GPU that has this place. After a reload the driver may number it otherwise."""
        if (wanted := self.uuids.get(index)) and (handle := _moved(wanted, index)):
            return handle
        if (handle := calls.ask(nvml.nvmlDeviceGetHandleByIndex, index)) is None:
            calls.require_an_answer()
            raise DeviceFailure("the driver cannot open it")
        if wanted and calls.ask(nvml.nvmlDeviceGetUUID, handle) in set(self.uuids.values()) - {wanted}:
            raise DeviceFailure("lost: the driver no longer finds it", ErrorKind.LOST)
        return handle

    def _forget(self) -> None:
        self.xids.close()
        self._forget_handles()


def _moved(uuid: str, index: int) -> Any:
    """Its handle, if its index now names another GPU or none. GetHandleByUUID fails while any is lost."""
    try:
        count = nvml.nvmlDeviceGetCount()
        if index < count and nvml.nvmlDeviceGetUUID(nvml.nvmlDeviceGetHandleByIndex(index)) == uuid:
            return None
    except (nvml.NVMLError, UnicodeError):
        return None
    for other in range(count):
        with contextlib.suppress(nvml.NVMLError, UnicodeError):
            if nvml.nvmlDeviceGetUUID(handle := nvml.nvmlDeviceGetHandleByIndex(other)) == uuid:
                return handle
    if index >= count:
        raise DeviceFailure("lost: the driver no longer finds it", ErrorKind.LOST)
    return None
