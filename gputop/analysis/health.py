"""Judges whether a GPU is faulty or hot."""

import math

from gputop import states
from gputop.analysis import thresholds as limits
from gputop.analysis.heat import Heat
from gputop.analysis.xids import RESET, STOP_MONITORS, describe_xid, is_fault_xid
from gputop.formatting.text import count
from gputop.model import Gpu

_RECOVERIES = {
    "reset": f"the driver asks for a reset {STOP_MONITORS}",
    "reboot": "the driver asks for a reboot. Restart the machine",
    "drain_p2p": "the driver asks to stop all traffic between GPUs. End the jobs that use several",
    "drain_and_reset": f"the driver asks for a reset once its jobs have ended {STOP_MONITORS}",
    "recover_imex": "the driver asks to recover the IMEX domain. See nvidia-imex's log",
    "bus_reset": f"the driver asks for a PCIe bus reset {STOP_MONITORS}",
    "system_reboot": "the driver asks for a reboot of the whole system. Restart it",
}
_OTHER_RECOVERY = "the driver asks for a recovery action. See nvidia-smi -q"


class Health:
    """Remembers a GPU's recent trouble. Times are monotonic seconds."""

    __slots__ = ("_recovery", "_remap_failed", "_restarts", "_uncorrected", "_xid", "_xid_until", "heat")

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        """Forgets all trouble, for when the host's clock has restarted and nothing is known to be recent."""
        self.heat = Heat()
        self._xid, self._xid_until = "", -math.inf
        self._restarts = 0
        # The last that the driver said of each, so that a failed reading ends no fault.
        self._recovery, self._remap_failed, self._uncorrected = "none", False, 0.0

    def add_xid(self, number: int, now: float) -> None:
        if is_fault_xid(number):
            self._xid, self._xid_until = describe_xid(number), now + limits.XID_S

    def trouble(self, gpu: Gpu, now: float, first_look: bool) -> tuple[str, str] | None:
        """The state and its reason, if it is `fault` or `hot`."""
        has_recovered = gpu.restarts > self._restarts
        if has_recovered:
            self._restarts = gpu.restarts
        if gpu.recovery_action not in (None, self._recovery):
            self._recovery = str(gpu.recovery_action)
            has_recovered |= self._recovery == "none"
        if has_recovered and not gpu.xids:
            self._xid_until = -math.inf
        if now < self._xid_until and self._recovery in ("none", "reset"):  # it says more than the action does
            return states.FAULT, self._xid
        if self._recovery != "none":
            return states.FAULT, _RECOVERIES.get(self._recovery, _OTHER_RECOVERY)
        if gpu.remap_failed is not None:
            self._remap_failed = gpu.remap_failed
        if gpu.ecc_uncorrected is not None:
            self._uncorrected = gpu.ecc_uncorrected
        if self._remap_failed:
            return states.FAULT, "bad memory could not be remapped. Have the GPU replaced"
        if self._uncorrected:
            return states.FAULT, f"{count(int(self._uncorrected), 'uncorrected ECC error')}. {RESET}"
        heat = self.heat.reason(gpu, now, first_look)
        return (states.HOT, heat) if heat else None
