"""The names of gputop's own metrics, for the exporter that writes them and the source that reads them."""

from typing import NamedTuple

from gputop.model import Gpu, MigInstance, Quantity, Snapshot, quantities

HOST_INFO = "gputop_host_info"
SAMPLER_UP = "gputop_sampler_up"
GPU_INFO = "gputop_gpu_info"
SAMPLED_AT = "gputop_gpu_last_sample_timestamp_seconds"
STATE = "gputop_gpu_state"
STATE_SINCE = "gputop_gpu_state_since_timestamp_seconds"
THROTTLED = "gputop_gpu_throttled"
LAST_XID = "gputop_gpu_last_xid_timestamp_seconds"
LOCK = "gputop_gpu_lock_info"
ALLOCATION = "gputop_gpu_allocation_info"
ALLOCATION_SINCE = "gputop_gpu_allocation_since_timestamp_seconds"
PROCESSES = "gputop_gpu_processes"
PROCESS_MEMORY = "gputop_gpu_process_memory_bytes"
MIG_INFO = "gputop_mig_info"
MIB = 2**20

# A model's unit: how a field's name ends, how its metric's name ends, and one unit in base units.
_UNITS: dict[str, tuple[str, str, float]] = {
    "": ("", "", 1),
    "%": ("_percent", "_ratio", 0.01),
    "MiB": ("_mib", "_bytes", MIB),
    "MiB/s": ("_mib_s", "_bytes_per_second", MIB),
    "W": ("_w", "_watts", 1),
    "J": ("_j", "_joules", 1),
    "°C": ("_c", "_celsius", 1),
    "MHz": ("_mhz", "_hertz", 1e6),
    "s": ("_s", "_seconds", 1),
}


class FieldMetric(NamedTuple):
    """A metric that carries one field of the model."""

    name: str
    field: str
    quantity: Quantity
    scale: float = 1  # the metric's value where the field is 1

    def write(self, reading: float) -> float:
        return round(reading * self.scale, 6)

    def read(self, value: float) -> float | None:
        """The field's value, or None for one that cannot be true."""
        reading = value if self.scale == 1 else round(value / self.scale, 4)
        return reading if self.quantity.allows(reading) else None


def _derive(prefix: str, fields: dict[str, Quantity]) -> dict[str, FieldMetric]:
    metrics = {}
    for field, quantity in fields.items():
        ending, unit, scale = _UNITS[quantity.unit]
        stem = field.removesuffix(ending)
        if stem.endswith("_count"):  # Prometheus keeps that ending for histograms
            stem = stem.removesuffix("_count") + "s"
        name = f"{prefix}_{stem}{unit}{'_total' if quantity.counter else ''}"
        metrics[name] = FieldMetric(name, field, quantity, scale)
    return metrics


HOST_METRICS = _derive("gputop_host", quantities(Snapshot))
GPU_METRICS = _derive("gputop_gpu", quantities(Gpu))
MIG_METRICS = _derive("gputop_mig", quantities(MigInstance))
FLAG_METRICS = _derive(
    "gputop_gpu",
    {
        "memory_shared": Quantity("", "", "1 if the GPU's memory is the host's RAM", 1),
        "remap_pending": Quantity("", "", "1 if a memory row will be remapped at the next reset", 1),
        "remap_failed": Quantity("", "", "1 if a bad memory row could not be remapped", 1),
    },
)
LOCK_METRICS = _derive(
    "gputop_gpu_lock",
    {
        "clock_min_mhz": Quantity("", "MHz", "The low end of the clock range that gputop set"),
        "clock_max_mhz": Quantity("", "MHz", "The high end of the clock range that gputop set"),
        "memory_clock_mhz": Quantity("", "MHz", "The memory clock that gputop set"),
        "power_limit_w": Quantity("", "W", "The power limit that gputop set"),
    },
)
LOCK_SINCE = "gputop_gpu_lock_since_timestamp_seconds"
LOCK_METRICS[LOCK_SINCE] = FieldMetric(
    LOCK_SINCE, "since", Quantity("", "s", "When the lock was taken", 1e11)
)
