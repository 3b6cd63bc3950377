"""Imports that need care: late ones in a program that may fork, and NVML's binding, which may be wrong."""

import functools
import importlib
import os
import threading
from types import ModuleType

from gputop.errors import NoGpuError

_INSTALL = "pip install --force-reinstall 'nvidia-ml-py>=12.570.86'"
_REPLACE = f"pip uninstall -y pynvml nvidia-ml-py3; {_INSTALL}"
# The newest names that gputop uses, and one that a wrapper made with `import *` lacks.
_NEEDED = ("nvmlDeviceGetTemperatureV", "nvmlDeviceGetCurrentClocksEventReasons", "_nvmlGetFunctionPointer")
_importing = threading.RLock()


def _make_forks_wait_for_imports() -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=_importing.acquire, after_in_parent=_importing.release, after_in_child=_importing.release
        )


_make_forks_wait_for_imports()


@functools.cache
def import_late(name: str) -> ModuleType:
    """Forks wait for it: a child forked halfway through another thread's import would wait for ever."""
    with _importing:
        # Again, since the latest hook runs first: `logging`'s takes a lock that the import may need.
        _make_forks_wait_for_imports()
        return importlib.import_module(name)


def require_binding() -> None:
    """Raises NoGpuError unless `import pynvml` gives a usable binding. Other packages use that name too."""
    try:
        binding = __import__("pynvml")  # unlike importlib, this shows in Python's profile of imports
    except Exception as error:  # it may be anyone's code
        if isinstance(error, ModuleNotFoundError) and error.name == "pynvml":
            raise NoGpuError(f"nvidia-ml-py is not installed. Run: {_INSTALL}") from None
        raise NoGpuError(f"the module pynvml does not load ({error!r}). Run: {_REPLACE}") from None
    if not all(hasattr(binding, name) for name in _NEEDED):
        raise NoGpuError(
            f"the module pynvml is too old, or is not NVIDIA's. Run: {_REPLACE} "
            f"(or move {binding.__file__ or next(iter(binding.__path__))} out of the way)."
        )
