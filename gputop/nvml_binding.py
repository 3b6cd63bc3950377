"""Checks that `import pynvml` gives a usable binding. Several distributions install a module of that name."""

import importlib

from gputop.errors import NoGpuError

_INSTALL = "pip install --force-reinstall 'nvidia-ml-py>=12.570.86'"
_REPLACE = f"pip uninstall -y pynvml nvidia-ml-py3; {_INSTALL}"
# The newest names that gputop uses, and one that a wrapper made with `import *` lacks.
_NEEDED = ("nvmlDeviceGetTemperatureV", "nvmlDeviceGetCurrentClocksEventReasons", "_nvmlGetFunctionPointer")


def require_binding() -> None:
    """Call this before importing any module that imports pynvml. Raises NoGpuError, with the remedy."""
    try:
        binding = importlib.import_module("pynvml")
    except Exception as error:  # it may be anyone's code
        if isinstance(error, ModuleNotFoundError) and error.name == "pynvml":
            raise NoGpuError(f"nvidia-ml-py is not installed. Run: {_INSTALL}") from None
        raise NoGpuError(f"the module pynvml does not load ({error!r}). Run: {_REPLACE}") from None
    if not all(hasattr(binding, name) for name in _NEEDED):
        raise NoGpuError(
            f"the module pynvml is too old, or is not NVIDIA's. Run: {_REPLACE} "
            f"(or move {binding.__file__ or next(iter(binding.__path__))} out of the way)."
        )
