"""Opens NVML, says why it cannot be opened, and shuts it down after its last user."""

import contextlib
import os
import threading
import time
from typing import Any

import pynvml as nvml

from gputop.errors import NoGpuError
from gputop.formatting.text import clean
from gputop.sources.local.backend import Backend, ReadOptions
from gputop.sources.local.nvidia.device import NvidiaDevice
from gputop.sources.local.threads import ThreadGroup, Wakeup

# Without persistence mode, a healthy driver takes seconds to wake a full node.
_OPEN_TIMEOUT_S = 20
_COLLECT_S = 0.05
_COUNT_EVERY_S = 4
_MOST_GPUS = 256  # each gets a thread
_NO_GPU = "the NVIDIA driver sees no GPU. Check the job's GPU allocation, or the kernel log (dmesg)."
_CAUSES = {
    nvml.NVML_ERROR_LIBRARY_NOT_FOUND: "the NVIDIA driver is not installed: libnvidia-ml.so.1 was not found. "
    "Install it, or start the container with GPU access.",
    nvml.NVML_ERROR_DRIVER_NOT_LOADED: "the NVIDIA driver is not loaded. "
    "Load it (modprobe nvidia), or reboot.",
    nvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: "version mismatch between the NVIDIA library "
    "and the kernel driver. The driver was probably upgraded: reboot.",
    nvml.NVML_ERROR_NO_PERMISSION: "no permission to use the NVIDIA driver. "
    "Check access to /dev/nvidia*, or the job's GPU allocation.",
    nvml.NVML_ERROR_GPU_NOT_FOUND: _NO_GPU,
}


class NvidiaBackend(Backend):
    """One reference to NVML, which counts them. Its thread opens it, collects Xids and looks for new GPUs."""

    device_files = ("/dev/nvidia", "/dev/dxg")

    def __init__(self, threads: ThreadGroup, options: ReadOptions) -> None:
        self.devices: list[NvidiaDevice] = []
        self.versions = {}
        self._threads, self._options = threads, options
        self._opened, self._asked, self._collected = Wakeup(), threads.wakeup(), threads.wakeup()
        self._collecting = False
        self._problem: str | None = (
            f"the NVIDIA driver has not answered for {_OPEN_TIMEOUT_S} s. Read the kernel log (dmesg)."
        )
        threads.start("NVML", self._run)
        self._opened.wait(_OPEN_TIMEOUT_S)
        threads.check()
        if self._problem:
            raise NoGpuError(self._problem)

    def before_sample(self) -> None:
        """Has our thread collect Xids, since that may hang. Those that come late go in the next snapshot."""
        if not self._collecting:
            self._collecting = True
            self._collected.wait(0)  # forgets an answer that came late
            self._asked.set()
            self._collected.wait(_COLLECT_S)

    def _run(self) -> None:
        try:
            self._open()
            self._problem = None if self.devices else _NO_GPU
        except nvml.NVMLError as error:
            self._problem = _explain(error)
        self._opened.set()
        if self._problem:
            return
        if self._options.identity_only:
            self._asked.wait()
        else:
            self._listen()

    def _open(self) -> None:
        nvml.nvmlInit()
        self._threads.clean_up_with(self._shut_down)
        self._find_devices()
        with contextlib.suppress(nvml.NVMLError, UnicodeError):
            self.versions["driver"] = clean(nvml.nvmlSystemGetDriverVersion())
        with contextlib.suppress(nvml.NVMLError):
            if (cuda := nvml.nvmlSystemGetCudaDriverVersion()) > 0:
                self.versions["cuda"] = f"{cuda // 1000}.{cuda % 1000 // 10}"

    def _find_devices(self) -> None:
        for index in range(len(self.devices), min(nvml.nvmlDeviceGetCount(), _MOST_GPUS)):
            self.devices.append(NvidiaDevice(index, self._options))

    def _listen(self) -> None:
        count_at = time.monotonic() + _COUNT_EVERY_S
        while not self._threads.stopped:
            if self._asked.wait(count_at - time.monotonic()):
                for device in self.devices:
                    device.xids.collect()
                self._collected.set()
                self._collecting = False
            if time.monotonic() >= count_at:
                count_at = time.monotonic() + _COUNT_EVERY_S
                with contextlib.suppress(nvml.NVMLError):
                    self._find_devices()

    def _shut_down(self) -> None:
        for device in self.devices:
            device.xids.close()
        with contextlib.suppress(nvml.NVMLError):
            nvml.nvmlShutdown()


def _explain(error: Any) -> str:
    return _CAUSES.get(error.value) or (
        f"the NVIDIA driver failed to start: {error}. "
        "In a container, recreate it; otherwise read the kernel log (dmesg)."
    )


def _free_binding_lock() -> None:
    """Replaces the binding's lock, since a thread that held it at a fork does not exist in the child."""
    nvml.libLoadLock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_free_binding_lock)
