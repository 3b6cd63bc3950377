"""The NVIDIA back end: it finds the GPUs, collects their Xids, and notices when NVML has gone stale."""

import contextlib
import time

import pynvml as nvml

from gputop.errors import NoGpuError
from gputop.loading.probe import ask_child
from gputop.sources.local import pci
from gputop.sources.local.backend import Backend, DeviceFailure, ReadOptions
from gputop.sources.local.nvidia.calls import AccessDenied
from gputop.sources.local.nvidia.device import NvidiaDevice
from gputop.sources.local.nvidia.laptop import bound_gpus, can_sleep
from gputop.sources.local.nvidia.session import NO_GPU
from gputop.sources.local.nvidia.shared import SharedDriver
from gputop.sources.local.sleep import SleepWatch
from gputop.sources.local.threads import ThreadGroup, Wakeup

# Without persistence mode, a healthy driver takes seconds to wake a full node.
_OPEN_TIMEOUT_S = 20
_COLLECT_S = 0.05
_COUNT_EVERY_S = 4
_PROBE_EVERY_S = 10
_MOST_GPUS = 256  # each gets a thread
_LIST_READABLE = f"""
nvml = ctypes.CDLL("libnvidia-ml.so.1")
count, handle, state = ctypes.c_uint(), ctypes.c_void_p(), ctypes.c_uint()
assert not nvml.nvmlInit_v2() and not nvml.nvmlDeviceGetCount_v2(ctypes.byref(count))
for index in range(count.value):
    if not nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(handle)):
        status = nvml.nvmlDeviceGetPerformanceState(handle, ctypes.byref(state))
        if status in (0, {nvml.NVML_ERROR_NOT_SUPPORTED}):
            print(index)
"""


def count_readable() -> int:
    """How many GPUs answer a process that opens NVML now."""
    return len(ask_child(_LIST_READABLE) or ())


class NvidiaBackend(Backend):
    """The NVIDIA GPUs. Its thread opens NVML, collects Xids and looks for new GPUs."""

    device_files = ("/dev/nvidia", "/dev/dxg")

    def __init__(self, threads: ThreadGroup, options: ReadOptions) -> None:
        self.devices: list[NvidiaDevice] = []
        self._threads, self._options = threads, options
        self._folders = [] if options.wake else bound_gpus()
        asleep = [pci.is_suspended(folder) for folder in self._folders]
        self._all_asleep = bool(asleep) and all(asleep)
        self._driver = SharedDriver(self._forget_handles, attach_all=not any(asleep))
        self._session = self._driver.session
        self.versions = self._session.versions
        self._opened, self._asked, self._collected = Wakeup(), threads.wakeup(), threads.wakeup()
        self._collecting = self._probing = False
        self._probe_at = 0.0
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
        self._threads.clean_up_with(self._session.close)
        try:
            self._find_devices()
            self._problem = None if self.devices else NO_GPU
        except DeviceFailure as failure:
            self._problem = str(failure)
        self._opened.set()
        if self._problem:
            return
        if self._options.identity_only:
            self._asked.wait()
        else:
            self._listen()

    def _find_devices(self) -> None:
        if self._all_asleep:
            self._add_devices(len(self._folders))
            return
        with self._session.use():
            try:
                self._add_devices(nvml.nvmlDeviceGetCount())
            except nvml.NVMLError as error:
                raise DeviceFailure(self._session.explain(error)) from None

    def _add_devices(self, count: int) -> None:
        # A container may be given fewer GPUs than sysfs shows, and then nothing says which is which.
        folders = self._folders if len(self._folders) == count else []
        for index in range(len(self.devices), min(count, _MOST_GPUS)):
            sleep = SleepWatch(folders[index]) if folders and can_sleep(folders[index]) else None
            self.devices.append(NvidiaDevice(index, self._options, self._driver, sleep))

    def _listen(self) -> None:
        count_at = time.monotonic() + _COUNT_EVERY_S
        while not self._threads.stopped:
            if self._asked.wait(count_at - time.monotonic()):
                with self._session.use(opening=False):
                    self._driver.xids.collect()
                self._collected.set()
                self._collecting = False
            if time.monotonic() >= count_at:
                count_at = time.monotonic() + _COUNT_EVERY_S
                self._look_for_changes()

    def _look_for_changes(self) -> None:
        with self._session.use(opening=False) as is_open, contextlib.suppress(nvml.NVMLError):
            if not is_open:
                return
            self._add_devices(nvml.nvmlDeviceGetCount())
        failures = (device.failure for device in self.devices)
        if not any(failure and not isinstance(failure, AccessDenied) for failure in failures):
            self._probe_at = 0
        elif not self._probing and time.monotonic() >= self._probe_at:
            self._probing = True
            self._threads.start("NVML probe", self._reopen_if_it_would_help, uses_driver=False)

    def _reopen_if_it_would_help(self) -> None:
        """A GPU that was reset may answer only to a new session. A child finds out whether it does.

        Simply to try would risk the healthy GPUs, since NVML may not open again while one is broken.
        """
        if count_readable() > sum(not device.failure for device in self.devices):
            self._session.close()
        self._probing, self._probe_at = False, time.monotonic() + _PROBE_EVERY_S

    def _forget_handles(self) -> None:
        for device in self.devices:
            device.forget_handle()
