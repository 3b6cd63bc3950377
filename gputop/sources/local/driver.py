"""Opens NVML, says why it cannot be opened, and shuts it down after its last user."""

import atexit
import contextlib
import os
import threading
import time
from collections.abc import Callable
from typing import Any

import pynvml as nvml

from gputop.errors import NoGpuError
from gputop.formatting.text import clean
from gputop.sources.local.threads import Bell, Crew
from gputop.sources.local.xids import Xids

# Without persistence mode, a healthy driver takes seconds to wake a full node.
_OPEN_TIMEOUT_S = 20
_SHUTDOWN_S = 0.3  # how long a driver that hangs may delay our exit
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


def exports(name: str) -> bool:
    return hasattr(nvml.nvmlLib, name)


def symbol(name: str) -> Any:
    """The C function itself, since the binding's wrappers cannot reuse a buffer."""
    if not exports(name):
        raise nvml.NVMLError(nvml.NVML_ERROR_FUNCTION_NOT_FOUND)
    return getattr(nvml.nvmlLib, name)


def check(status: int) -> None:
    if status:
        raise nvml.NVMLError(status)


class Driver:
    """One reference to NVML, which counts them. It is given up when the last of our threads leaves."""

    def __init__(self, crew: Crew) -> None:
        self.version: str | None = None
        self.cuda: str | None = None
        self.count = 0
        self._xids: list[Xids] = []
        self._crew = crew
        self._users = 1
        self._asked, self._collected = crew.bell(), crew.bell()
        self._collecting = False
        self._lock = threading.Lock()
        self._shut_down = Bell()
        self._problem: str | None = (
            f"the NVIDIA driver has not answered for {_OPEN_TIMEOUT_S} s. Read the kernel log (dmesg)."
        )

    def open(self, listen: bool) -> None:
        """Raises NoGpuError. With `listen`, a thread then serves `collect_xids` and looks for new GPUs."""
        then = self._listen if listen else self._idle
        opened = Bell()
        self._crew.start("driver", lambda: self._hold(opened, then))
        opened.wait(_OPEN_TIMEOUT_S)
        self._crew.check()
        if self._problem:
            raise NoGpuError(self._problem)

    def start(self, name: str, work: Callable[[], None]) -> None:
        """Runs `work` in a thread, and keeps NVML open until it returns."""
        with self._lock:
            if self._users:
                self._users += 1
                self._crew.start(name, lambda: self._use(work))

    def add_xids(self) -> Xids:
        self._xids.append(xids := Xids())
        return xids

    def collect_xids(self) -> None:
        """On the driver's thread, since the call may hang. Those that come late go in the next snapshot."""
        if not self._collecting:
            self._collecting = True
            self._collected.wait(0)  # forgets an answer that came late
            self._asked.ring()
            self._collected.wait(_COLLECT_S)

    def _hold(self, opened: Bell, then: Callable[[], None]) -> None:
        try:
            nvml.nvmlInit()
        except nvml.NVMLError as error:
            self._problem = _explain(error)
            opened.ring()
            return
        atexit.register(self._wait_for_shutdown)
        self._problem = self._describe()
        opened.ring()
        self._use(then)

    def _describe(self) -> str | None:
        try:
            self.count = min(nvml.nvmlDeviceGetCount(), _MOST_GPUS)
        except nvml.NVMLError as error:
            return _explain(error)
        with contextlib.suppress(nvml.NVMLError, UnicodeError):
            self.version = clean(nvml.nvmlSystemGetDriverVersion())
        with contextlib.suppress(nvml.NVMLError):
            if (cuda := nvml.nvmlSystemGetCudaDriverVersion()) > 0:
                self.cuda = f"{cuda // 1000}.{cuda % 1000 // 10}"
        return None if self.count else _NO_GPU

    def _idle(self) -> None:
        self._asked.wait()

    def _listen(self) -> None:
        count_at = time.monotonic() + _COUNT_EVERY_S
        while not self._crew.stopped:
            if self._asked.wait(count_at - time.monotonic()):
                for xids in self._xids:
                    xids.collect()
                self._collected.ring()
                self._collecting = False
            if time.monotonic() >= count_at:
                count_at = time.monotonic() + _COUNT_EVERY_S
                with contextlib.suppress(nvml.NVMLError):
                    self.count = min(nvml.nvmlDeviceGetCount(), _MOST_GPUS)

    def _use(self, work: Callable[[], None]) -> None:
        try:
            work()
        finally:
            with self._lock:
                self._users -= 1
                last = not self._users
            if last:
                for xids in self._xids:
                    xids.close()
                with contextlib.suppress(nvml.NVMLError):
                    nvml.nvmlShutdown()
                atexit.unregister(self._wait_for_shutdown)
                self._shut_down.ring()

    def _wait_for_shutdown(self) -> None:
        """Our threads are daemons, so the interpreter would exit before the last one closes NVML."""
        if self._crew.stopped:
            self._shut_down.wait(_SHUTDOWN_S)


def _explain(error: Any) -> str:
    return _CAUSES.get(error.value) or (
        f"the NVIDIA driver failed to start: {error}. "
        "In a container, recreate it; otherwise read the kernel log (dmesg)."
    )


def _free_binding_lock() -> None:
    """A thread that held it at a fork does not exist in the child."""
    nvml.libLoadLock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_free_binding_lock)
