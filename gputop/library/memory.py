"""Peak GPU memory, under the names that NVIDIA ModelOpt gives it."""

import atexit
import contextlib
import threading
from collections.abc import Iterator

from gputop.analysis.summariser import Summariser
from gputop.errors import GputopError
from gputop.formatting.terminal import warn
from gputop.library.arguments import seconds
from gputop.library.warning import OneWarning
from gputop.measuring.meter import Meter
from gputop.model import Snapshot
from gputop.sources.local import list_gpus

_MIB_PER_GIB = 1024
_RULE = "#" * 8


class GPUMemoryMonitor:
    """Samples every GPU's memory each `monitor_interval` seconds, between `start` and `stop`.

    `peak_memory[gpu]` and `process_peak_memory[gpu][pid]` are in GiB, by nvidia-smi's GPU numbers, and may
    be read at any time. A figure that the driver never gave is left out.

    With `strict=False`, a driver that is missing or refuses gives one warning, and nothing is measured.
    """

    def __init__(self, monitor_interval: float = 10.0, *, strict: bool = True) -> None:
        seconds(monitor_interval, "monitor_interval")
        self.monitor_interval = monitor_interval
        self.device_count = 0
        self.monitor_thread: threading.Thread | None = None
        self.peak_memory: dict[int, float] = {}
        self.process_peak_memory: dict[int, dict[int, float]] = {}
        self._summariser = Summariser()
        self._meter: Meter | None = None
        self._starting = threading.Lock()
        self._strict, self._warn = strict, OneWarning()
        with self._forgiving():
            self.device_count = len(list_gpus())

    @property
    def is_running(self) -> bool:
        meter = self._meter
        return meter is not None and not meter.inherited and meter.thread.is_alive()

    def start(self) -> None:
        """Takes the first sample before it returns. Does nothing if the monitor is running."""
        with self._starting:
            if not self.is_running:
                interval = seconds(self.monitor_interval, "monitor_interval")
                with self._forgiving():
                    self._meter = Meter(
                        self._summariser, None, interval, detailed=False, listeners=[self._update]
                    )
                    self.monitor_thread = self._meter.thread

    def stop(self) -> None:
        """Takes a last sample and prints the peaks. Does nothing a second time, or in a forked child."""
        meter, self._meter = self._meter, None
        if meter is None or meter.inherited:
            return
        meter.stop()
        atexit.unregister(self.stop)
        with contextlib.suppress(OSError, ValueError):  # at exit, stdout may be closed
            print(_RULE, *map(self._describe, range(self.device_count)), _RULE, sep="\n", flush=True)
            if meter.problem:
                warn(f"the memory monitor stopped early: {meter.problem}")

    def __enter__(self) -> "GPUMemoryMonitor":
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @contextlib.contextmanager
    def _forgiving(self) -> Iterator[None]:
        try:
            yield
        except GputopError as error:
            if self._strict:
                raise
            self._warn(f"GPU memory is not monitored: {error}")

    def _update(self, snapshot: Snapshot) -> None:
        """Updates the peaks. The dict of PIDs is replaced, as another thread may be looping over it."""
        self.device_count = max(self.device_count, len(snapshot.gpus))
        gpus = self._summariser.summary().gpus
        peaks = {
            gpu.index: gpu.memory_peak_mib / _MIB_PER_GIB for gpu in gpus if gpu.memory_peak_mib is not None
        }
        self.peak_memory.update(peaks)
        self.process_peak_memory = {
            gpu.index: {
                process.pid: process.memory_peak_mib / _MIB_PER_GIB
                for process in reversed(gpu.processes)
                if process.memory_peak_mib is not None
            }
            for gpu in gpus
        }

    def _describe(self, index: int) -> str:
        """ModelOpt's line, whose GB are GiB, and then the figure in a unit that is beyond doubt."""
        peak = self.peak_memory.get(index)
        if peak is None:
            return f"GPU {index}: Peak memory usage is unknown: the driver never reported it"
        exact = f"{peak * _MIB_PER_GIB:,.0f} MiB"
        return f"GPU {index}: Peak memory usage = {peak:.2f} GB for all processes on the GPU ({exact})"


def launch_memory_monitor(monitor_interval: float = 1.0, *, strict: bool = True) -> GPUMemoryMonitor:
    """Starts a monitor, which prints its peaks when it is stopped or when Python exits."""
    monitor = GPUMemoryMonitor(monitor_interval, strict=strict)
    monitor.start()
    atexit.register(monitor.stop)
    return monitor
