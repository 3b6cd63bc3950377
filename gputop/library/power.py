"""Power over the life of a process, under the names that MLTE gives it."""

import os
import time
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import ClassVar

from gputop.analysis.accumulators import Mean
from gputop.analysis.analyser import Analyser
from gputop.analysis.summariser import Summariser
from gputop.errors import GputopError, UsageError
from gputop.library.arguments import seconds, whole_number
from gputop.model import Snapshot
from gputop.sources.local import LocalSource
from gputop.sources.local.proc import procfs

_SYMBOLS = {"uW": 1e-6, "mW": 1e-3, "W": 1.0, "kW": 1e3, "MW": 1e6}
_NAMES = {"microwatt": 1e-6, "milliwatt": 1e-3, "watt": 1.0, "kilowatt": 1e3, "megawatt": 1e6}
_CHECK_EVERY_S = 0.05
_MAX_PID = 2**31 - 1


@dataclass(frozen=True)
class NvidiaGPUPowerStatistics:
    """Power in `unit`. With several GPUs, `avg`, `min` and `max` pool their samples, as in MLTE.

    `gpus` has each GPU's own statistics, by nvidia-smi's number, and `total` those of their sum.
    """

    DEFAULT_UNIT: ClassVar[str] = "watt"

    avg: float
    min: float
    max: float
    unit: str = DEFAULT_UNIT
    _: KW_ONLY  # the order of MLTE's four is promised, and no more
    energy_j: float | None = None
    gpus: Mapping[int, "NvidiaGPUPowerStatistics"] = field(default_factory=dict)
    total: "NvidiaGPUPowerStatistics | None" = None

    def __str__(self) -> str:
        figures = {"Average": self.avg, "Minimum": self.min, "Maximum": self.max}
        return "\n".join(f"{label}: {value:.10g} {self.unit}" for label, value in figures.items())


class NvidiaGPUPowerUtilization:
    """Measures the GPUs with these nvidia-smi numbers. The driver is opened only when it is called."""

    DEFAULT_UNIT: ClassVar[str] = NvidiaGPUPowerStatistics.DEFAULT_UNIT

    def __init__(
        self, identifier: str | None = None, group: str | None = None, gpu_ids: int | Iterable[int] = 0
    ) -> None:
        self.identifier = identifier
        self.group = group
        given = gpu_ids if isinstance(gpu_ids, Iterable) and not isinstance(gpu_ids, str) else [gpu_ids]
        self.gpu_ids = [whole_number(index, "a GPU's number", 0) for index in given]
        if not self.gpu_ids:
            raise UsageError("gpu_ids is empty. Name at least one GPU.")

    @classmethod
    def get_output_type(cls) -> type[NvidiaGPUPowerStatistics]:
        return NvidiaGPUPowerStatistics

    def __call__(
        self, pid: int, unit: object = DEFAULT_UNIT, poll_interval: float = 1
    ) -> NvidiaGPUPowerStatistics:
        """Samples each `poll_interval` seconds until process `pid` ends. The readings are the whole card's.

        `unit` is a name or a symbol, such as "milliwatt" or "kW", or prints as one, like a pint unit.
        """
        interval = seconds(poll_interval, "poll_interval")
        accumulator = _PowerAccumulator(str(unit))
        process = _Lifetime(whole_number(pid, "a PID", 1))
        with LocalSource(interval, gpus=",".join(map(str, self.gpu_ids)), gpm=False, host="never") as source:
            snapshot, running = source.sample(), True
            while running:
                accumulator.add(snapshot)
                process.wait(snapshot.monotonic_s + interval)
                snapshot, running = source.sample(), process.running()
        return accumulator.statistics(closing=snapshot)


class _Lifetime:
    """One process, which a later one with its PID cannot prolong. A zombie has ended."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._first = procfs.stat(pid)
        if pid == os.getpid():
            raise UsageError("a process cannot wait for its own end. Use gputop.measure() instead.")
        if pid > _MAX_PID or not self.running():
            raise GputopError(f"no running process has the PID {pid}. Measure it before it ends.")

    def running(self) -> bool:
        if self._first is None:  # hidepid may hide it
            return procfs.exists(self._pid)
        return procfs.stat_if_alive(self._pid, self._first.start_time) is not None

    def wait(self, deadline: float) -> None:
        while (left := deadline - time.monotonic()) > 0 and self.running():
            time.sleep(min(left, _CHECK_EVERY_S))


class _PowerAccumulator:
    """The running statistics of the samples so far."""

    def __init__(self, unit: str) -> None:
        watts = _SYMBOLS.get(unit) or _NAMES.get(unit.lower().removesuffix("s"))
        if watts is None:
            raise UsageError(
                f"{unit!r} is not a unit of power. Choose from: {', '.join([*_SYMBOLS, *_NAMES])}."
            )
        self._unit, self._watts = unit, watts
        self._summariser, self._pooled, self._total = Summariser(unbroken=True), Mean(), Mean()
        self._analyser = Analyser()  # it drops the readings that cannot be true

    def add(self, snapshot: Snapshot) -> None:
        snapshot = self._analyser.add(snapshot)
        self._summariser.add(snapshot)
        readings = [gpu.power_w for gpu in snapshot.gpus if gpu.power_w is not None]
        for watts in readings:
            self._pooled.add(watts)
        if len(readings) == len(snapshot.gpus):
            self._total.add(sum(readings))

    def statistics(self, closing: Snapshot) -> NvidiaGPUPowerStatistics:
        """The result. The closing sample came after the process, so it counts for the energy alone."""
        self._summariser.add(self._analyser.add(closing), weight=0)
        gpus = {}
        for gpu in self._summariser.summary().gpus:
            figures = gpu.power_min_w, gpu.power_mean_w, gpu.power_max_w
            gpus[gpu.index] = self._convert(f"GPU {gpu.index}", figures, gpu.energy_j)
        energies = [gpu.energy_j for gpu in gpus.values() if gpu.energy_j is not None]
        energy = sum(energies) if len(energies) == len(gpus) else None
        total = self._convert("all of these GPUs at once", self._total.figures(), energy)
        pooled = self._convert("these GPUs", self._pooled.figures(), energy)
        return NvidiaGPUPowerStatistics(
            pooled.avg, pooled.min, pooled.max, self._unit, energy_j=energy, gpus=gpus, total=total
        )

    def _convert(
        self, source: str, figures: Iterable[float | None], energy_j: float | None
    ) -> NvidiaGPUPowerStatistics:
        known = [watts / self._watts for watts in figures if watts is not None]
        if not known:
            raise GputopError(f"the power of {source} could never be read. See `gputop status`.")
        low, mean, high = known
        return NvidiaGPUPowerStatistics(mean, low, high, self._unit, energy_j=energy_j)
