"""Libraries that only some commands need."""

import importlib
import os
import shlex
import sys

from gputop.errors import GputopError


def require(module: str, *, extra: str, needed_by: str) -> None:
    """Raises an error that says how to install the module, if it is missing."""
    try:
        importlib.import_module(module)
    except ImportError:
        raise GputopError(f"{needed_by} needs {module.replace('_', '-')}. {how_to_install(extra)}") from None


def how_to_install(extra: str) -> str:
    """A command that adds an extra's libraries to this installation, from any folder and with any PATH.

    It never names `gputop[extra]`: that name on PyPI is someone else's, and the user may have no clone.
    """
    from importlib import metadata  # slow to import, and needed only here

    ours = next(iter(metadata.distributions(name="gputop")), None)
    declared = (line.partition(";") for line in (ours and ours.requires) or ())
    libraries = [name.strip() for name, _, marker in declared if extra in shlex.split(marker)]
    if not (ours and libraries):  # a checkout that runs without being installed
        return f"In your clone of gputop, run: pip install '.[{extra}]'"
    if os.path.exists(os.path.join(sys.prefix, "pipx_metadata.json")):
        installer = ["pipx", "inject", os.path.basename(sys.prefix)]
    elif (ours.read_text("INSTALLER") or "").strip() == "uv":  # its environments have no pip
        installer = ["uv", "pip", "install", "--python", sys.executable]
    else:
        installer = [sys.executable, "-m", "pip", "install"]
    return f"Run: {shlex.join([*installer, *libraries])}"
