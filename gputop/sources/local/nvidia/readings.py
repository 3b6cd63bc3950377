"""Which call gives each of a GPU's figures, and how often. A new quantity needs one line here."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import pynvml as nvml

from gputop.model import throttle_reasons

MIB = 2**20
_ALL_LINKS = 0xFFFFFFFF
_COMPUTE_MODES = {0: "default", 1: "exclusive", 2: "prohibited", 3: "exclusive"}  # 1 is a retired mode
_RECOVERY_ACTIONS = (
    "none", "reset", "reboot", "drain_p2p", "drain_and_reset", "recover_imex", "bus_reset", "system_reboot"
)  # fmt: skip


class NvmlQuery(NamedTuple):
    """One call. `read` takes the handle, and gives a value for each of `names`, or one bare value."""

    names: str
    read: Callable[[Any], Any]
    every_s: float = 0
    older: Callable[[Any], Any] | None = None  # for drivers that lack `read`


class NvmlField(NamedTuple):
    """One entry of the field batch, which costs one call in all."""

    name: str
    id: int
    divisor: float = 1
    scope: int = 0
    rate: bool = False  # the driver gives a running total
    words: tuple[str, ...] = ()  # the value is a place in this list; one beyond it is `other`


def _memory(handle: Any) -> tuple[float | None, ...]:
    info = nvml.nvmlDeviceGetMemoryInfo(handle, nvml.nvmlMemory_v2)
    return _possible_memory(info.used, info.total, info.reserved / MIB)


def _memory_v1(handle: Any) -> tuple[float | None, ...]:
    info = nvml.nvmlDeviceGetMemoryInfo(handle)
    return _possible_memory(info.used, info.total, None)


def _possible_memory(used: int, total: int, reserved_mib: float | None) -> tuple[float | None, ...]:
    if not total:
        return None, None, None
    return used / MIB if used <= total else None, total / MIB, reserved_mib


def _utilization(handle: Any) -> tuple[int, int]:
    rates = nvml.nvmlDeviceGetUtilizationRates(handle)
    return rates.gpu, rates.memory


def _remapped_rows(handle: Any) -> tuple[int, bool, bool]:
    correctable, uncorrectable, pending, failed = nvml.nvmlDeviceGetRemappedRows(handle)
    return correctable + uncorrectable, bool(pending), bool(failed)


ENERGY = NvmlQuery("energy_j", lambda gpu: nvml.nvmlDeviceGetTotalEnergyConsumption(gpu) / 1000)
MEMORY = NvmlQuery("memory_used_mib memory_total_mib memory_reserved_mib", _memory, older=_memory_v1)
UTILIZATION = NvmlQuery("utilization memory_utilization", _utilization)

# A figure that GPM or the field batch has given is not asked for again.
QUERIES = (
    ENERGY,
    MEMORY,
    UTILIZATION,
    NvmlQuery("power_w", lambda gpu: nvml.nvmlDeviceGetPowerUsage(gpu) / 1000),
    NvmlQuery("power_limit_w", lambda gpu: nvml.nvmlDeviceGetEnforcedPowerLimit(gpu) / 1000),
    NvmlQuery(
        "temperature_c",
        lambda gpu: nvml.nvmlDeviceGetTemperatureV(gpu, nvml.NVML_TEMPERATURE_GPU),
        older=lambda gpu: nvml.nvmlDeviceGetTemperature(gpu, nvml.NVML_TEMPERATURE_GPU),
    ),
    NvmlQuery("clock_mhz", lambda gpu: nvml.nvmlDeviceGetClockInfo(gpu, nvml.NVML_CLOCK_GRAPHICS)),
    NvmlQuery(
        "throttle_reasons",
        lambda gpu: throttle_reasons(nvml.nvmlDeviceGetCurrentClocksEventReasons(gpu)),
        older=lambda gpu: throttle_reasons(nvml.nvmlDeviceGetCurrentClocksThrottleReasons(gpu)),
    ),
    NvmlQuery("fan_percent", nvml.nvmlDeviceGetFanSpeed, 2),
    NvmlQuery("memory_clock_mhz", lambda gpu: nvml.nvmlDeviceGetClockInfo(gpu, nvml.NVML_CLOCK_MEM), 2),
    NvmlQuery("pstate", nvml.nvmlDeviceGetPerformanceState, 10),
    NvmlQuery("encoder_utilization", lambda gpu: nvml.nvmlDeviceGetEncoderUtilization(gpu)[0], 5),
    NvmlQuery("decoder_utilization", lambda gpu: nvml.nvmlDeviceGetDecoderUtilization(gpu)[0], 5),
    NvmlQuery("pcie_generation", nvml.nvmlDeviceGetCurrPcieLinkGeneration, 10),
    NvmlQuery("pcie_width", nvml.nvmlDeviceGetCurrPcieLinkWidth, 10),
    NvmlQuery("compute_mode", lambda gpu: _COMPUTE_MODES.get(nvml.nvmlDeviceGetComputeMode(gpu)), 10),
    NvmlQuery("remapped_rows remap_pending remap_failed", _remapped_rows, 10),
    NvmlQuery(
        "clock_max_mhz", lambda gpu: nvml.nvmlDeviceGetMaxClockInfo(gpu, nvml.NVML_CLOCK_GRAPHICS), math.inf
    ),
    # These block for 20 ms each. The byte counters would not, but they can wrap several times a second.
    NvmlQuery(
        "pcie_tx_mib_s",
        lambda gpu: nvml.nvmlDeviceGetPcieThroughput(gpu, nvml.NVML_PCIE_UTIL_TX_BYTES) / 1024,
        5,
    ),
    NvmlQuery(
        "pcie_rx_mib_s",
        lambda gpu: nvml.nvmlDeviceGetPcieThroughput(gpu, nvml.NVML_PCIE_UTIL_RX_BYTES) / 1024,
        5,
    ),
)

FIELDS = (
    NvmlField("energy_j", nvml.NVML_FI_DEV_TOTAL_ENERGY_CONSUMPTION, 1000),
    NvmlField("power_limit_w", nvml.NVML_FI_DEV_POWER_CURRENT_LIMIT, 1000),
    NvmlField("memory_temperature_c", nvml.NVML_FI_DEV_MEMORY_TEMP),
    NvmlField("ecc_corrected", nvml.NVML_FI_DEV_ECC_SBE_VOL_TOTAL),
    NvmlField("ecc_uncorrected", nvml.NVML_FI_DEV_ECC_DBE_VOL_TOTAL),
    NvmlField("recovery_action", nvml.NVML_FI_DEV_GET_GPU_RECOVERY_ACTION, words=_RECOVERY_ACTIONS),
    NvmlField("nvlink_count", nvml.NVML_FI_DEV_NVLINK_LINK_COUNT),
    NvmlField("nvlink_tx_mib_s", nvml.NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX, 1024, _ALL_LINKS, rate=True),
    NvmlField("nvlink_rx_mib_s", nvml.NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX, 1024, _ALL_LINKS, rate=True),
)

GPM_METRICS = {
    "sm_activity": nvml.NVML_GPM_METRIC_SM_UTIL,
    "sm_occupancy": nvml.NVML_GPM_METRIC_SM_OCCUPANCY,
    "tensor_activity": nvml.NVML_GPM_METRIC_ANY_TENSOR_UTIL,
    "dram_activity": nvml.NVML_GPM_METRIC_DRAM_BW_UTIL,
    "pcie_tx_mib_s": nvml.NVML_GPM_METRIC_PCIE_TX_PER_SEC,
    "pcie_rx_mib_s": nvml.NVML_GPM_METRIC_PCIE_RX_PER_SEC,
    "nvlink_tx_mib_s": nvml.NVML_GPM_METRIC_NVLINK_TOTAL_TX_PER_SEC,
    "nvlink_rx_mib_s": nvml.NVML_GPM_METRIC_NVLINK_TOTAL_RX_PER_SEC,
}

# Drivers give 0 for a sensor that the card does not have.
ZERO_IS_UNKNOWN = ("memory_temperature_c", "power_limit_w", "clock_max_mhz", "memory_clock_mhz")
