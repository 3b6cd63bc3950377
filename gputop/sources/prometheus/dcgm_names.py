"""The names of dcgm-exporter's metrics. Release 4.9 renamed most, and gputop works with the old ones."""

from gputop.model import Gpu, quantities
from gputop.sources.prometheus.names import MIB, FieldMetric

UTILIZATION = "DCGM_FI_DEV_GPU_UTIL"
TRAFFIC = "DCGM_FI_DEV_MEM_COPY_UTIL"
USED = "DCGM_FI_DEV_FB_USED"
FREE = "DCGM_FI_DEV_FB_FREE"
RESERVED = "DCGM_FI_DEV_FB_RESERVED"
TOTAL = "DCGM_FI_DEV_FB_TOTAL"
POWER = "DCGM_FI_DEV_POWER_USAGE"
ENERGY = "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION"
TEMPERATURE = "DCGM_FI_DEV_GPU_TEMP"
ENGINE = "DCGM_FI_PROF_GR_ENGINE_ACTIVE"
SM_ACTIVITY = "DCGM_FI_PROF_SM_ACTIVE"
UNCORRECTED = "DCGM_FI_DEV_ECC_DBE_VOL_TOTAL"
XID = "DCGM_FI_DEV_XID_ERRORS"
REMAP_FAILED = "DCGM_FI_DEV_ROW_REMAP_FAILURE"
REMAP_PENDING = "DCGM_FI_DEV_ROW_REMAP_PENDING"
REMAPPED = ("DCGM_FI_DEV_CORRECTABLE_REMAPPED_ROWS", "DCGM_FI_DEV_UNCORRECTABLE_REMAPPED_ROWS")
THROTTLE = "DCGM_FI_DEV_CLOCK_THROTTLE_REASONS"
DRIVER_LABELS = ("DCGM_FI_DRIVER_VERSION", "DCGM_FI_SYSTEM_DRIVER_VERSION")

# By metric: the model's field, and the metric's value where the field is 1.
_FIELDS: dict[str, tuple[str, float]] = {
    UTILIZATION: ("utilization", 1),
    TRAFFIC: ("memory_utilization", 1),
    "DCGM_FI_DEV_ENC_UTIL": ("encoder_utilization", 1),
    "DCGM_FI_DEV_DEC_UTIL": ("decoder_utilization", 1),
    USED: ("memory_used_mib", 1),
    RESERVED: ("memory_reserved_mib", 1),
    TOTAL: ("memory_total_mib", 1),
    "DCGM_FI_DEV_SM_CLOCK": ("clock_mhz", 1),
    "DCGM_FI_DEV_MAX_SM_CLOCK": ("clock_max_mhz", 1),
    "DCGM_FI_DEV_MEM_CLOCK": ("memory_clock_mhz", 1),
    "DCGM_FI_DEV_PSTATE": ("pstate", 1),
    TEMPERATURE: ("temperature_c", 1),
    "DCGM_FI_DEV_MEMORY_TEMP": ("memory_temperature_c", 1),
    "DCGM_FI_DEV_FAN_SPEED": ("fan_percent", 1),
    POWER: ("power_w", 1),
    "DCGM_FI_DEV_POWER_MGMT_LIMIT": ("power_limit_w", 1),
    "DCGM_FI_DEV_ENFORCED_POWER_LIMIT": ("power_limit_w", 1),
    ENERGY: ("energy_j", 1000),
    "DCGM_FI_DEV_ECC_SBE_VOL_TOTAL": ("ecc_corrected", 1),
    UNCORRECTED: ("ecc_uncorrected", 1),
    SM_ACTIVITY: ("sm_activity", 0.01),
    "DCGM_FI_PROF_SM_OCCUPANCY": ("sm_occupancy", 0.01),
    "DCGM_FI_PROF_PIPE_TENSOR_ACTIVE": ("tensor_activity", 0.01),
    "DCGM_FI_PROF_DRAM_ACTIVE": ("dram_activity", 0.01),
    "DCGM_FI_PROF_PCIE_TX_BYTES": ("pcie_tx_mib_s", MIB),
    "DCGM_FI_PROF_PCIE_RX_BYTES": ("pcie_rx_mib_s", MIB),
    "DCGM_FI_PROF_NVLINK_TX_BYTES": ("nvlink_tx_mib_s", MIB),
    "DCGM_FI_PROF_NVLINK_RX_BYTES": ("nvlink_rx_mib_s", MIB),
}
METRICS = {
    name: FieldMetric(name, field, quantities(Gpu)[field], scale) for name, (field, scale) in _FIELDS.items()
}

# By new name: the old one, and the new unit in old units. Under its old name a metric keeps its old unit.
_RENAMED: dict[str, tuple[str, float]] = {
    "DCGM_FI_DEV_GPU_UTIL_RATIO": (UTILIZATION, 100),
    "DCGM_FI_DEV_MEMORY_UTIL_RATIO": (TRAFFIC, 100),
    "DCGM_FI_DEV_ENC_UTIL_RATIO": ("DCGM_FI_DEV_ENC_UTIL", 100),
    "DCGM_FI_DEV_DEC_UTIL_RATIO": ("DCGM_FI_DEV_DEC_UTIL", 100),
    "DCGM_FI_DEV_FB_USED_BYTES": (USED, 1 / MIB),
    "DCGM_FI_DEV_FB_FREE_BYTES": (FREE, 1 / MIB),
    "DCGM_FI_DEV_FB_RESERVED_BYTES": (RESERVED, 1 / MIB),
    "DCGM_FI_DEV_FB_CAPACITY_BYTES": (TOTAL, 1 / MIB),
    "DCGM_FI_DEV_BOARD_POWER_WATTS": (POWER, 1),
    "DCGM_FI_DEV_BOARD_POWER_LIMIT_REQUESTED_WATTS": ("DCGM_FI_DEV_POWER_MGMT_LIMIT", 1),
    "DCGM_FI_DEV_BOARD_POWER_LIMIT_ENFORCED_WATTS": ("DCGM_FI_DEV_ENFORCED_POWER_LIMIT", 1),
    "DCGM_FI_DEV_GPU_ENERGY_JOULES_TOTAL": (ENERGY, 1000),
    "DCGM_FI_DEV_GPU_TEMP_CELSIUS": (TEMPERATURE, 1),
    "DCGM_FI_DEV_MEMORY_TEMP_CELSIUS": ("DCGM_FI_DEV_MEMORY_TEMP", 1),
    "DCGM_FI_DEV_SM_CLOCK_HERTZ": ("DCGM_FI_DEV_SM_CLOCK", 1e-6),
    "DCGM_FI_DEV_MEMORY_CLOCK_HERTZ": ("DCGM_FI_DEV_MEM_CLOCK", 1e-6),
    "DCGM_FI_DEV_SM_MAX_CLOCK_HERTZ": ("DCGM_FI_DEV_MAX_SM_CLOCK", 1e-6),
    "DCGM_FI_DEV_CLOCKS_EVENT_REASONS": (THROTTLE, 1),
    "DCGM_FI_DEV_XID_ERROR": (XID, 1),
    "DCGM_FI_DEV_ROW_REMAP_FAILED": (REMAP_FAILED, 1),
    "DCGM_FI_DEV_ROW_REMAP_CORRECTABLE_TOTAL": (REMAPPED[0], 1),
    "DCGM_FI_DEV_ROW_REMAP_UNCORRECTABLE_TOTAL": (REMAPPED[1], 1),
    "DCGM_FI_PROF_GR_ENGINE_UTIL_RATIO": (ENGINE, 1),
    "DCGM_FI_PROF_TENSOR_UTIL_RATIO": ("DCGM_FI_PROF_PIPE_TENSOR_ACTIVE", 1),
    "DCGM_FI_PROF_DRAM_UTIL_RATIO": ("DCGM_FI_PROF_DRAM_ACTIVE", 1),
    "DCGM_FI_PROF_SM_UTIL_RATIO": (SM_ACTIVITY, 1),
    "DCGM_FI_PROF_SM_OCCUPANCY_RATIO": ("DCGM_FI_PROF_SM_OCCUPANCY", 1),
}


def old_and_new(*old_names: str) -> tuple[str, ...]:
    """These metrics, under every name that they have."""
    return (*old_names, *(new for new, (old, _) in _RENAMED.items() if old in old_names))


def in_old_names(figures: dict[str, float]) -> dict[str, float]:
    """The same figures, by their old names and in their old units."""
    translated = dict(figures)
    for name in figures.keys() & _RENAMED.keys():
        old, factor = _RENAMED[name]
        translated[old] = round(translated.pop(name) * factor, 6)
    return translated
