"""A simulated H100: its clock, power and temperature follow its load and its lock."""

import math
import random
import uuid

from gputop.model import Gpu, Lock, Process, changed
from gputop.sources.demo.workloads import Load

CLOCKS_MHZ = tuple(range(345, 1981, 15))
POWER_RANGE_W = (200.0, 700.0)
_IDLE_W, _AIR_C, _THROTTLE_C = 72, 28, 85
_THROTTLED_MHZ = 1755
_COOLING_S = 8
_TOTAL_MIB, _RESERVED_MIB, _SLACK_MIB = 81559, 480, 100


class Card:
    """One of the demo's GPUs."""

    def __init__(self, index: int, *, dusty: bool, hidden_mib: float) -> None:
        self._hidden_mib = hidden_mib
        self.room_mib = _TOTAL_MIB - _RESERVED_MIB - hidden_mib - _SLACK_MIB
        self.lock: Lock | None = None
        self._celsius_per_watt = 0.172 if dusty else 0.061 + 0.002 * (index % 3)
        self._temperature: float | None = None
        self._energy_j = 4.1e8 + 3.7e7 * index
        self.identity = Gpu(
            index,
            uuid=f"GPU-{uuid.UUID(int=random.Random(index).getrandbits(128), version=4)}",
            name="NVIDIA H100 80GB HBM3",
            memory_total_mib=_TOTAL_MIB,
            memory_reserved_mib=_RESERVED_MIB,
            clock_max_mhz=CLOCKS_MHZ[-1],
            memory_clock_mhz=2619,
            pstate=0,
            encoder_utilization=0,
            decoder_utilization=0,
            pcie_generation=5,
            pcie_width=16,
            nvlink_count=18,
            ecc_corrected=3 if dusty else 0,
            ecc_uncorrected=0,
            remapped_rows=0,
            remap_pending=False,
            remap_failed=False,
            recovery_action="none",
            compute_mode="default",
            mig_enabled=False,
            processes_listed=True,
        )

    @property
    def power_limit_w(self) -> float:
        return (self.lock and self.lock.power_limit_w) or POWER_RANGE_W[1]

    def run(self, load: Load, processes: tuple[Process, ...], seconds: float, noise: float) -> Gpu:
        """Carries this load for some seconds, and gives the readings."""
        if self._temperature is None:
            self._temperature = self._settles_at(_watts(load, _THROTTLED_MHZ))
        clock, reasons = self._clock(load, self._temperature)
        watts = min(_watts(load, clock) * noise, self.power_limit_w)
        self._energy_j += watts * seconds
        self._temperature += (self._settles_at(watts) - self._temperature) * -math.expm1(
            -seconds / _COOLING_S
        )
        dram = load.dram * noise * (0.4 + 0.6 * clock / CLOCKS_MHZ[-1])
        return changed(
            self.identity,
            utilization=min(100, round(load.utilization)),
            sm_activity=min(100, round(load.sm * noise)),
            sm_occupancy=round(0.36 * load.sm * noise),
            tensor_activity=round(load.tensor * noise),
            dram_activity=round(dram),
            memory_utilization=round(1.12 * dram),
            memory_used_mib=self._hidden_mib + sum(9 + (process.memory_mib or 0) for process in processes),
            power_w=round(watts, 1),
            power_limit_w=self.power_limit_w,
            energy_j=round(self._energy_j, 1),
            temperature_c=round(self._temperature),
            memory_temperature_c=round(self._temperature + 2 + dram / 12),
            clock_mhz=clock,
            throttle_reasons=reasons,
            pcie_tx_mib_s=round(0.2 * load.pcie_mib_s * noise),
            pcie_rx_mib_s=round(load.pcie_mib_s * noise),
            nvlink_tx_mib_s=round(load.nvlink_mib_s * noise),
            nvlink_rx_mib_s=round(load.nvlink_mib_s / noise),
            lock=self.lock,
            processes=processes,
        )

    def _settles_at(self, watts: float) -> float:
        return _AIR_C + watts * self._celsius_per_watt

    def _clock(self, load: Load, temperature: float) -> tuple[int, tuple[str, ...]]:
        if not load.utilization:
            return (self.lock and self.lock.clock_min_mhz) or CLOCKS_MHZ[0], ("idle",)
        clock = (self.lock and self.lock.clock_max_mhz) or CLOCKS_MHZ[-1]
        reasons: tuple[str, ...] = ()
        if temperature >= _THROTTLE_C and clock > _THROTTLED_MHZ:
            clock, reasons = _THROTTLED_MHZ, ("software_thermal",)
        if _watts(load, clock) > self.power_limit_w:
            clock = max(mhz for mhz in CLOCKS_MHZ if _watts(load, mhz) <= self.power_limit_w)
            reasons = ("power_limit", *reasons)
        return clock, reasons


def _watts(load: Load, mhz: int) -> float:
    """Voltage rises with the clock, so most of the power goes with its cube. The memory's share does not."""
    return _IDLE_W + load.watts * (0.15 + 0.85 * (mhz / CLOCKS_MHZ[-1]) ** 3)
