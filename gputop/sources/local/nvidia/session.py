"""One reference to NVML, which is given up and taken again after a driver reload, or for a GPU to sleep."""

import contextlib
import math
import os
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import pynvml as nvml

from gputop.formatting.text import clean
from gputop.sources.local.backend import DeviceFailure

NO_GPU = "the NVIDIA driver sees no GPU. Check the job's GPU allocation, or the kernel log (dmesg)."
_CAUSES = {
    nvml.NVML_ERROR_LIBRARY_NOT_FOUND: "the NVIDIA driver is not installed: libnvidia-ml.so.1 was not found. "
    "Install it, or start the container with GPU access.",
    nvml.NVML_ERROR_DRIVER_NOT_LOADED: "the NVIDIA driver is not loaded. "
    "Load it (modprobe nvidia), or reboot.",
    nvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: "version mismatch between the NVIDIA library "
    "and the kernel driver. The driver was probably upgraded: reboot.",
    nvml.NVML_ERROR_NO_PERMISSION: "no permission to use the NVIDIA driver. "
    "Check access to /dev/nvidia*, or the job's GPU allocation.",
    nvml.NVML_ERROR_GPU_NOT_FOUND: NO_GPU,
}
_UPGRADED = "the NVIDIA driver was replaced by another version. Restart gputop."
_RETRY_S = 2


class NvmlSession:
    """Opens NVML for whoever needs it, and shuts it down only while no thread is using it.

    `forget` runs just before a shutdown, and must drop every handle. With `attach_all` false, opening
    wakes no GPU.
    """

    def __init__(self, forget: Callable[[], None], *, attach_all: bool) -> None:
        self.versions: dict[str, str] = {}
        self.openings = 0
        self.reloads = 0  # the openings that followed a reload of the driver
        self._is_stale = False
        self._forget, self._attach_all = forget, attach_all
        self._lock = threading.Lock()
        self._users = 0
        self._is_open = self._closing = False
        self._problem, self._retry_at = "", -math.inf

    @contextlib.contextmanager
    def use(self, *, opening: bool = True) -> Iterator[bool]:
        """Keeps NVML from being shut down, and says whether it is open. Opening may raise DeviceFailure."""
        with self._lock:
            if opening and not self._is_open:
                self._open()
            self._users += 1
            is_open = self._is_open
        try:
            yield is_open
        finally:
            with self._lock:
                self._users -= 1
                if self._closing and not self._users:
                    self._close()

    def close(self, *, is_stale: bool = False) -> None:
        """Shuts NVML down now, or when the last call returns. The next user opens it again."""
        with self.use(opening=False) as is_open:
            self._closing = is_open
            self._is_stale |= is_stale

    def _open(self) -> None:
        if time.monotonic() < self._retry_at:
            raise DeviceFailure(self._problem)
        try:
            nvml.nvmlInitWithFlags(0 if self._attach_all else nvml.NVML_INIT_FLAG_NO_ATTACH)
        except nvml.NVMLError as error:
            self._problem, self._retry_at = self.explain(error), time.monotonic() + _RETRY_S
            raise DeviceFailure(self._problem) from None
        self._is_open = True
        self.openings += 1
        if self._is_stale:
            self._is_stale, self.reloads = False, self.reloads + 1
        versions = {}
        with contextlib.suppress(nvml.NVMLError, UnicodeError):
            versions["driver"] = clean(nvml.nvmlSystemGetDriverVersion())
        with contextlib.suppress(nvml.NVMLError):
            if (cuda := nvml.nvmlSystemGetCudaDriverVersion()) > 0:
                versions["cuda"] = f"{cuda // 1000}.{cuda % 1000 // 10}"
        self.versions.update(versions)

    def _close(self) -> None:
        self._forget()
        self._is_open = self._closing = False
        with contextlib.suppress(nvml.NVMLError):
            nvml.nvmlShutdown()

    def explain(self, error: Any) -> str:
        if self.versions and error.value == nvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH:
            return _UPGRADED  # the old library stays loaded
        return _CAUSES.get(error.value) or (
            f"the NVIDIA driver failed to start: {error}. "
            "In a container, recreate it; otherwise read the kernel log (dmesg)."
        )


def _free_binding_lock() -> None:
    """Replaces the binding's lock, since a thread that held it at a fork does not exist in the child."""
    nvml.libLoadLock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_free_binding_lock)
