"""Libraries that only some commands need."""

import importlib
import os
import sys

from gputop.errors import GputopError

# By the file that each leaves in its environment, where a plain pip would install somewhere else.
_INSTALLERS = {"pipx_metadata.json": "pipx install --force", "uv-receipt.toml": "uv tool install --force"}


def require(module: str, *, extra: str, needed_by: str) -> None:
    """Raises an error that says how to install the module, if it is missing."""
    try:
        importlib.import_module(module)
    except ImportError:
        raise GputopError(f"{needed_by} needs {module.replace('_', '-')}. {how_to_install(extra)}") from None


def how_to_install(extra: str) -> str:
    """The advice names a clone, since `gputop` on PyPI is someone else's."""
    used = (how for mark, how in _INSTALLERS.items() if os.path.exists(os.path.join(sys.prefix, mark)))
    return f"In your clone of gputop, run: {next(used, 'pip install')} '.[{extra}]'"
