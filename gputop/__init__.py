"""Watch, measure and tune NVIDIA GPUs.

Only the names in `__all__` are public. Every submodule but `mlte` is private, and may change in any release.
"""

from typing import TYPE_CHECKING

from gputop.errors import GputopError
from gputop.loading.imports import import_late as _import_late
from gputop.version import __version__ as __version__

if TYPE_CHECKING:
    from gputop.analysis.summary import GpuSummary, ProcessSummary, Summary
    from gputop.library.frequency import FrequencyController
    from gputop.library.memory import GPUMemoryMonitor, launch_memory_monitor
    from gputop.library.power import NvidiaGPUPowerStatistics, NvidiaGPUPowerUtilization
    from gputop.library.window import Window, measure, snapshot
    from gputop.model import Event, Gpu, Lock, MigInstance, Process, Snapshot

__all__ = [
    "Event",
    "FrequencyController",
    "GPUMemoryMonitor",
    "Gpu",
    "GpuSummary",
    "GputopError",
    "Lock",
    "MigInstance",
    "NvidiaGPUPowerStatistics",
    "NvidiaGPUPowerUtilization",
    "Process",
    "ProcessSummary",
    "Snapshot",
    "Summary",
    "Window",
    "launch_memory_monitor",
    "measure",
    "snapshot",
]

# Imported on first use, so that `import gputop` loads neither NVML nor Textual.
_NAMES = {
    "analysis.summary": ("GpuSummary", "ProcessSummary", "Summary"),
    "library.frequency": ("FrequencyController",),
    "library.memory": ("GPUMemoryMonitor", "launch_memory_monitor"),
    "library.power": ("NvidiaGPUPowerStatistics", "NvidiaGPUPowerUtilization"),
    "library.window": ("Window", "measure", "snapshot"),
    "model": ("Event", "Gpu", "Lock", "MigInstance", "Process", "Snapshot"),
}
_MODULES = {name: f"gputop.{module}" for module, names in _NAMES.items() for name in names}

if not TYPE_CHECKING:  # or a type checker would accept any misspelt name

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'gputop' has no attribute {name!r}")
        value = globals()[name] = getattr(_import_late(_MODULES[name]), name)
        return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
