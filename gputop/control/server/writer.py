"""The only calls to NVML's setters."""

import pynvml

from gputop.control.reader import SettingsReader
from gputop.control.settings import Settings


class SettingsWriter(SettingsReader):
    """One GPU's setters. Each raises a Refusal in place of the driver's error, and may hang."""

    def set(self, knob: str, to: Settings) -> None:
        """Sets one knob. The values must have been through `fit`: the binding wraps bad ones round."""
        setter, *values = {
            "clock": (pynvml.nvmlDeviceSetGpuLockedClocks, to.clock_min_mhz, to.clock_max_mhz),
            "memory clock": (pynvml.nvmlDeviceSetMemoryLockedClocks, *[to.memory_clock_mhz] * 2),
            "power limit": (pynvml.nvmlDeviceSetPowerManagementLimit, round((to.power_limit_w or 0) * 1000)),
        }[knob]
        self._call(f"set the {knob} of", setter, self._handle, *values)

    def unlock(self, knob: str) -> None:
        resetter = {
            "clock": pynvml.nvmlDeviceResetGpuLockedClocks,
            "memory clock": pynvml.nvmlDeviceResetMemoryLockedClocks,
        }[knob]
        self._call(f"unlock the {knob} of", resetter, self._handle)
