"""GPU power as a measurement of MLTE's. It needs the extra `mlte`, and is gputop's one public submodule."""

from collections.abc import Iterable
from typing import Any

from gputop.errors import GputopError
from gputop.library import power
from gputop.loading.extras import require

try:
    require("mlte", extra="mlte", needed_by="gputop.mlte")
except GputopError as error:
    raise ImportError(str(error), name="mlte") from None

from mlte.measurement.power import NvidiaGPUPowerStatistics
from mlte.measurement.process_measurement import ProcessMeasurement
from mlte.measurement.units import Quantity, Units

__all__ = ["NvidiaGPUPowerStatistics", "NvidiaGPUPowerUtilization"]

_GPU_IDS = "gpu_ids"


class NvidiaGPUPowerUtilization(ProcessMeasurement):  # type: ignore[misc]  # MLTE is not there for mypy
    """MLTE's measurement of that name, sampled by gputop. `gpu_ids` are nvidia-smi's numbers."""

    def __init__(
        self, identifier: str | None = None, group: str | None = None, gpu_ids: int | Iterable[int] = 0
    ) -> None:
        self.gpu_ids = power.NvidiaGPUPowerUtilization(gpu_ids=gpu_ids).gpu_ids
        super().__init__(identifier, group)

    def __call__(
        self, pid: int, unit: Any = NvidiaGPUPowerStatistics.DEFAULT_UNIT, poll_interval: float = 1
    ) -> NvidiaGPUPowerStatistics:
        """Samples each `poll_interval` seconds until process `pid` ends. `unit` is a pint unit of power."""
        watt = Quantity(1.0, Units.watt).to(unit).magnitude  # first, so that a wrong unit costs no run
        found = power.NvidiaGPUPowerUtilization(gpu_ids=self.gpu_ids)(pid, "watt", poll_interval)
        return NvidiaGPUPowerStatistics(found.avg * watt, found.min * watt, found.max * watt, unit=unit)

    @classmethod
    def output(cls) -> Any:
        """The class of the evidence that a call returns."""
        return NvidiaGPUPowerStatistics

    def generate_metadata(self) -> Any:
        """MLTE's metadata, with the GPUs: without them, a test suite that was saved would measure GPU 0."""
        metadata = super().generate_metadata()
        metadata.additional_data[_GPU_IDS] = ",".join(map(str, self.gpu_ids))
        return metadata

    def additional_setup(self, model: Any) -> None:
        """Takes the GPUs from saved metadata."""
        if saved := model.additional_data.get(_GPU_IDS):
            self.gpu_ids = [int(number) for number in saved.split(",")]
        super().additional_setup(model)
