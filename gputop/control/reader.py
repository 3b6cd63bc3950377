"""Reads a GPU's settings and their limits through NVML, which needs no privilege."""

import contextlib
import os
from collections.abc import Callable
from typing import Any

import pynvml

from gputop.control.settings import Capabilities, Refusal

ANSWER_WITHIN_S = 10
_UNSUPPORTED = (pynvml.NVML_ERROR_NOT_SUPPORTED, pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)
# The driver gives these before it touches the card. After any other error, a setting may be in force.
_DECLINED = (*_UNSUPPORTED, pynvml.NVML_ERROR_NO_PERMISSION, pynvml.NVML_ERROR_INVALID_ARGUMENT)
_VOLTA, _AMPERE, _HOPPER = 7, 8, 9  # as compute capabilities
# For a card that locks but lists no clocks. The driver takes the closest that it has.
_USUAL_STEP_MHZ, _USUAL_FLOOR_MHZ = 15, 300


def no_answer(name: str) -> Refusal:
    return Refusal(f"{name} is not answering. See `gputop status`, and the kernel log.")


class UnclearFailure(Refusal):
    """A driver call that failed, and may have taken effect all the same."""


class SettingsReader:
    """One GPU's getters. Each raises a Refusal in place of the driver's error, and may hang."""

    def __init__(self, uuid: str) -> None:
        self.name = uuid
        self._capabilities: Capabilities | None = None
        self._call("open", pynvml.nvmlInit)
        self._handle = self._call("open", _find_handle, uuid)
        self.index: int = self._call("open", pynvml.nvmlDeviceGetIndex, self._handle)
        self.name = f"GPU {self.index}"

    def capabilities(self) -> Capabilities:
        """What the card accepts, read once and remembered."""
        self._capabilities = self._capabilities or self._read_capabilities()
        return self._capabilities

    def _read_capabilities(self) -> Capabilities:
        generation = (self._ask(pynvml.nvmlDeviceGetCudaComputeCapability) or (_AMPERE, 0))[0]
        memory = tuple(sorted(set(self._ask(pynvml.nvmlDeviceGetSupportedMemoryClocks) or ())))
        clocks = self._clocks(memory) if generation >= _VOLTA else ()
        no_clock = "this card lists no clocks" if generation >= _VOLTA else "this card is older than Volta"
        no_memory_clock = _why_no_memory_clock(generation, memory)
        milliwatts = self._ask(pynvml.nvmlDeviceGetPowerManagementLimitConstraints)
        limit = self.power_limit()
        has_limit = milliwatts and limit is not None
        persistence = self._ask(pynvml.nvmlDeviceGetPersistenceMode)
        return Capabilities(
            clocks_mhz=clocks,
            no_clock=None if clocks else no_clock,
            memory_clocks_mhz=() if no_memory_clock else memory,
            no_memory_clock=no_memory_clock,
            power_range_w=(milliwatts[0] / 1000, milliwatts[1] / 1000) if has_limit else None,
            no_power_limit=None if has_limit else "this card has no adjustable power limit",
            power_limit_w=limit,
            persistence=None if persistence is None else bool(persistence),
        )

    def power_limit(self) -> float | None:
        """The limit that was set, which the enforced one may be below."""
        return self._watts(pynvml.nvmlDeviceGetPowerManagementLimit)

    def default_power_limit(self) -> float | None:
        return self._watts(pynvml.nvmlDeviceGetPowerManagementDefaultLimit)

    def clock(self) -> int | None:
        """The GPU clock that it runs at, in MHz."""
        mhz: int | None = self._ask(pynvml.nvmlDeviceGetClockInfo, pynvml.NVML_CLOCK_GRAPHICS)
        return mhz

    def memory_clock(self) -> int | None:
        """The clock that its memory runs at, in MHz."""
        mhz: int | None = self._ask(pynvml.nvmlDeviceGetClockInfo, pynvml.NVML_CLOCK_MEM)
        return mhz

    def utilization(self) -> int | None:
        """The percentage of the last moment in which a kernel ran."""
        rates = self._ask(pynvml.nvmlDeviceGetUtilizationRates)
        return None if rates is None else int(rates.gpu)

    def throttle_mask(self) -> int | None:
        """The driver's bits for why the clock is low."""
        mask: int | None = self._ask(pynvml.nvmlDeviceGetCurrentClocksEventReasons)
        # Its name before driver 535.
        return self._ask(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons) if mask is None else mask

    def _clocks(self, memory: tuple[int, ...]) -> tuple[int, ...]:
        listed = memory and self._ask(pynvml.nvmlDeviceGetSupportedGraphicsClocks, memory[-1])
        top = 0 if listed else self._ask(pynvml.nvmlDeviceGetMaxClockInfo, pynvml.NVML_CLOCK_GRAPHICS) or 0
        return tuple(sorted(set(listed or range(top, _USUAL_FLOOR_MHZ - 1, -_USUAL_STEP_MHZ))))

    def _watts(self, getter: Callable[..., Any]) -> float | None:
        milliwatts = self._ask(getter)
        return None if milliwatts is None else milliwatts / 1000

    def _ask(self, getter: Callable[..., Any], *arguments: int) -> Any:
        """Calls a getter. None if the card does not support it."""
        try:
            return self._call("read the settings of", getter, self._handle, *arguments)
        except Refusal as refusal:
            if refusal.cause == "unsupported":
                return None
            raise

    def _call(self, action: str, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except pynvml.NVMLError as error:
            raise _explain(f"cannot {action} {self.name}", error) from None


def _find_handle(uuid: str) -> Any:
    """The GPU's handle. A look-up by UUID may fail when any GPU is lost, so then each is asked in turn."""
    try:
        return pynvml.nvmlDeviceGetHandleByUUID(uuid)
    except pynvml.NVMLError as error:
        if error.value == pynvml.NVML_ERROR_NOT_FOUND:
            raise
        for index in range(pynvml.nvmlDeviceGetCount()):
            with contextlib.suppress(pynvml.NVMLError):
                if pynvml.nvmlDeviceGetUUID(handle := pynvml.nvmlDeviceGetHandleByIndex(index)) == uuid:
                    return handle
        raise


def _why_no_memory_clock(generation: int, clocks: tuple[int, ...]) -> str | None:
    if len(clocks) < 2:
        return "this card has one memory clock"
    if generation == _HOPPER:
        return "this card changes it only when the driver loads"
    return "this card is older than Ampere" if generation < _AMPERE else None


def _explain(failure: str, error: Any) -> Refusal:
    if error.value == pynvml.NVML_ERROR_NO_PERMISSION:
        if os.geteuid() == 0:
            return Refusal(
                f"{failure}: the driver gives even root no permission. "
                "In a container it needs CAP_SYS_ADMIN (docker run --cap-add SYS_ADMIN)."
            )
        return Refusal(f"{failure}: the driver gives only root permission.", "permission")
    if error.value in _UNSUPPORTED:
        return Refusal(f"{failure}: the card or its driver does not support that.", "unsupported")
    if error.value == pynvml.NVML_ERROR_NOT_FOUND:
        return Refusal(f"{failure}: the driver does not know it. See `gputop status`.", "value")
    kind = Refusal if error.value in _DECLINED else UnclearFailure
    return kind(f"{failure}: the driver says {str(error)!r}. See `gputop status`.")
