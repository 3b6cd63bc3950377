"""Watch, measure and tune NVIDIA GPUs.

Only the names in `__all__` are public. Every submodule is private, and may change in any release.
"""

from gputop.errors import GputopError

__version__ = "0.1.0"
__all__ = ["GputopError"]
