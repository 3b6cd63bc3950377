"""Sorts a GPU's failed calls into three kinds: not supported, passing, and fatal to the GPU."""

import math
import time
from collections.abc import Callable
from typing import Any

import pynvml as nvml

UNSUPPORTED = (nvml.NVML_ERROR_NOT_SUPPORTED, nvml.NVML_ERROR_FUNCTION_NOT_FOUND)
# Asked again this rarely, because turning MIG or ECC on or off changes what a card supports.
_UNSUPPORTED_S = 60
_FATAL = {
    nvml.NVML_ERROR_GPU_IS_LOST: "lost: it has fallen off the bus",
    nvml.NVML_ERROR_GPU_NOT_FOUND: "lost: the driver no longer finds it",
    nvml.NVML_ERROR_RESET_REQUIRED: "lost until it is reset",
    nvml.NVML_ERROR_IRQ_ISSUE: "lost: its interrupts do not arrive",
    nvml.NVML_ERROR_INSUFFICIENT_POWER: "lost: a power cable is not attached",
}


class GpuFailure(Exception):
    """The whole GPU cannot be read. The message says why."""


class Calls:
    """The door for every call about one GPU. Only its own thread uses it."""

    def __init__(self) -> None:
        self.progress_at = time.monotonic()  # another thread tells a slow driver from a hung one by this
        self._answered = False
        self._error: str | None = None
        self._unsupported_until: dict[Callable[..., Any], float] = {}

    def ask(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """The function's result, or None. Raises GpuFailure if nothing else will work either."""
        if self._unsupported_until.get(function, -math.inf) > self.progress_at:
            return None
        try:
            result = function(*arguments)
        except nvml.NVMLError as error:
            self._note(function, error)
            return None
        except UnicodeError:
            return None
        finally:
            self.progress_at = time.monotonic()
        self._answered = True
        return result

    def supports(self, function: Callable[..., Any]) -> bool:
        return self._unsupported_until.get(function, -math.inf) <= self.progress_at

    def begin(self) -> None:
        self._answered, self._error = False, None

    def require_an_answer(self) -> None:
        """Raises GpuFailure if every call since `begin` has failed."""
        if self._error and not self._answered:
            raise GpuFailure(self._error)

    def _note(self, function: Callable[..., Any], error: Any) -> None:
        if error.value in _FATAL:
            raise GpuFailure(_FATAL[error.value])
        if error.value in UNSUPPORTED:
            self._unsupported_until[function] = time.monotonic() + _UNSUPPORTED_S
        elif error.value == nvml.NVML_ERROR_NO_PERMISSION:
            self._error = "no permission to read it"
        else:
            self._error = f"every call fails with: {error}"
