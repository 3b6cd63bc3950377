"""Watch, measure and tune NVIDIA GPUs.

Only the names in `__all__` are public. Every submodule is private, and may change in any release.
"""

import importlib
from typing import TYPE_CHECKING

from gputop.errors import GputopError

if TYPE_CHECKING:
    from gputop.frequency import FrequencyController

__version__ = "0.1.0"
__all__ = ["FrequencyController", "GputopError"]

# Imported on first use, so that `import gputop` loads neither NVML nor Textual.
_MODULES = {"FrequencyController": "gputop.frequency"}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'gputop' has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name]), name)
