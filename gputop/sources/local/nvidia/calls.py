"""Makes NVML calls, and sorts their failures: not supported, temporary, or fatal to the GPU."""

import math
import time
from collections.abc import Callable
from typing import Any

import pynvml as nvml

from gputop.model import ErrorKind
from gputop.sources.local.backend import DeviceFailure

_UNSUPPORTED = (nvml.NVML_ERROR_NOT_SUPPORTED, nvml.NVML_ERROR_FUNCTION_NOT_FOUND)
# Asked again this rarely, because turning MIG or ECC on or off changes what a card supports.
_UNSUPPORTED_S = 60
_FATAL = {
    nvml.NVML_ERROR_GPU_IS_LOST: "lost: it has fallen off the bus",
    nvml.NVML_ERROR_GPU_NOT_FOUND: "lost: the driver no longer finds it",
    nvml.NVML_ERROR_RESET_REQUIRED: "lost until it is reset (stop all monitors first, gputop too)",
    nvml.NVML_ERROR_IRQ_ISSUE: "lost: its interrupts do not arrive",
    nvml.NVML_ERROR_INSUFFICIENT_POWER: "lost: a power cable is not attached",
}
_STALE = (nvml.NVML_ERROR_UNINITIALIZED, nvml.NVML_ERROR_DRIVER_NOT_LOADED)


class StaleSession(DeviceFailure):
    """The driver no longer knows us, as after a reload. NVML has to be opened again."""


class AccessDenied(DeviceFailure):
    """We may not read the GPU, so opening NVML again would not help."""


def exports(name: str) -> bool:
    return hasattr(nvml.nvmlLib, name)


def symbol(name: str) -> Any:
    """The C function itself, since the binding's wrappers cannot reuse a buffer."""
    if not exports(name):
        raise nvml.NVMLError(nvml.NVML_ERROR_FUNCTION_NOT_FOUND)
    return getattr(nvml.nvmlLib, name)


def check(status: int) -> None:
    if status:
        raise nvml.NVMLError(status)


class NvmlCalls:
    """Makes one thread's calls about one GPU, and remembers which are not supported."""

    def __init__(self) -> None:
        self.progress_at = time.monotonic()  # another thread tells a slow driver from a hung one by this
        self.failed: set[Callable[..., Any]] = set()  # since `begin`, and not as unsupported or forbidden
        self._answered = False
        self._error: DeviceFailure | None = None
        self._unsupported_until: dict[Callable[..., Any], float] = {}

    def ask(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """The function's result, or None. Raises DeviceFailure if nothing else will work either."""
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
        self.failed.clear()

    def require_an_answer(self) -> None:
        """Raises DeviceFailure if every call since `begin` has failed."""
        if self._error and not self._answered:
            raise self._error

    def _note(self, function: Callable[..., Any], error: Any) -> None:
        if error.value in _FATAL:
            raise DeviceFailure(_FATAL[error.value], ErrorKind.LOST)
        if error.value in _STALE:
            raise StaleSession("the driver was unloaded or restarted")
        if error.value in _UNSUPPORTED:
            self._unsupported_until[function] = time.monotonic() + _UNSUPPORTED_S
        elif error.value == nvml.NVML_ERROR_NO_PERMISSION:
            self._error = AccessDenied("no permission to read it")
        else:
            self.failed.add(function)
            self._error = DeviceFailure(f"every call fails with: {error}")
