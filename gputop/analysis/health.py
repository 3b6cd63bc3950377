"""Judges whether a GPU is faulty or hot."""

import math

from gputop import states
from gputop.analysis import thresholds as limits
from gputop.analysis.xids import RESET, describe_xid, is_fault_xid
from gputop.formatting.text import count
from gputop.model import THROTTLE_REASONS, Gpu

_HEAT = ("hardware_thermal", "power_brake", "software_thermal")
_SLOWDOWN = "hardware_slowdown"
_ALARMS = frozenset((*_HEAT, _SLOWDOWN))
_RECOVERIES = {
    "reset": f"the driver asks for a reset. {RESET}",
    "reboot": "the driver asks for a reboot. Restart the machine",
    "drain_p2p": "the driver asks to stop all traffic between GPUs. End the jobs that use several",
    "drain_and_reset": f"the driver asks for a reset once its jobs have ended. {RESET}",
    "recover_imex": "the driver asks to recover the IMEX domain. See nvidia-imex's log",
    "bus_reset": "the driver asks for a PCIe bus reset. Stop all monitors first, gputop too",
    "system_reboot": "the driver asks for a reboot of the whole system. Restart it",
}
_OTHER_RECOVERY = "the driver asks for a recovery action. See nvidia-smi -q"


class Health:
    """Remembers a GPU's recent trouble. Times are monotonic seconds."""

    __slots__ = ("_heat", "_hot_until", "_recovery", "_slow_from", "_xid", "_xid_until", "confirmed")

    def __init__(self) -> None:
        self.confirmed = True  # False for a slowdown that may be only a blink of its flag
        self._xid = self._heat = ""
        self._xid_until = self._hot_until = -math.inf
        self._slow_from: float | None = None
        self._recovery = "none"

    def forget(self) -> None:
        """Forgets all trouble, for when the host's clock has restarted and nothing is known to be recent."""
        self._xid_until = self._hot_until = -math.inf
        self._slow_from, self._recovery = None, "none"

    def add_xid(self, number: int, now: float) -> None:
        if is_fault_xid(number):
            self._xid, self._xid_until = describe_xid(number), now + limits.XID_S

    def trouble(self, gpu: Gpu, now: float, first_look: bool) -> tuple[str, str] | None:
        """The state and its reason, if it is `fault` or `hot`."""
        if gpu.recovery_action not in (None, self._recovery):  # one failed reading changes nothing
            self._recovery = str(gpu.recovery_action)
            if self._recovery == "none" and not gpu.xids:  # the driver says that it has recovered
                self._xid_until = -math.inf
        if now < self._xid_until and self._recovery in ("none", "reset"):  # it says more than the action does
            return states.FAULT, self._xid
        if self._recovery != "none":
            return states.FAULT, _RECOVERIES.get(self._recovery, _OTHER_RECOVERY)
        if gpu.remap_failed:
            return states.FAULT, "bad memory could not be remapped. Have the GPU replaced"
        if gpu.ecc_uncorrected:
            return states.FAULT, f"{count(int(gpu.ecc_uncorrected), 'uncorrected ECC error')}. {RESET}"
        flags = gpu.throttle_reasons
        if flags and not _ALARMS.isdisjoint(flags):
            self._add_flags(gpu, flags, now, first_look)
        elif flags is None and (gpu.temperature_c or 0) >= limits.HOT_C:
            self._add_heat(f"{gpu.temperature_c:.0f}°C, at which cards slow down", now)
        elif self._slow_from is not None:
            self._slow_from, self.confirmed = None, True
        return (states.HOT, self._heat) if now < self._hot_until or not self.confirmed else None

    def _add_flags(self, gpu: Gpu, flags: tuple[str, ...], now: float, first_look: bool) -> None:
        flag = next((flag for flag in _HEAT if flag in flags), _SLOWDOWN)
        reason = THROTTLE_REASONS[flag].meaning
        if gpu.temperature_c is not None and flag != "power_brake":
            reason += f", at {gpu.temperature_c:.0f}°C"
        if self._slow_from is None:
            self._slow_from = now
        if flag != _SLOWDOWN or now - self._slow_from >= limits.SLOWDOWN_S:
            self._add_heat(reason, now)
        elif first_look:
            self._heat, self.confirmed = reason, False

    def _add_heat(self, reason: str, now: float) -> None:
        self._heat, self._hot_until, self.confirmed = reason, now + limits.COOL_S, True
