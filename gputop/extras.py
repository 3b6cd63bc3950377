"""Libraries that only some commands need."""

import importlib
import os
import sys

from gputop.errors import GputopError

# By the file that each leaves in its environment, where a plain pip would install somewhere else.
_INSTALLERS = {"pipx_metadata.json": "pipx install --force", "uv-receipt.toml": "uv tool install --force"}


def require(module: str, *, extra: str, needed_by: str) -> None:
    """The advice names a clone, since `gputop` on PyPI is someone else's."""
    try:
        importlib.import_module(module)
    except ImportError:
        used = (how for mark, how in _INSTALLERS.items() if os.path.exists(os.path.join(sys.prefix, mark)))
        raise GputopError(
            f"{needed_by} needs {module.replace('_', '-')}. "
            f"In your clone of gputop, run: {next(used, 'pip install')} '.[{extra}]'"
        ) from None
