"""Asks a driver library a question in a child process, where it cannot disturb or hang this one."""

import os
import sys
from collections.abc import Mapping

from gputop.loading.imports import import_late

_LONGEST_S = 30  # without persistence mode, a healthy driver takes seconds to wake a full node
# The child ends itself, in case we have gone by then.
_PREAMBLE = f"import ctypes, signal\nsignal.alarm({_LONGEST_S})\n"


def ask_child(script: str, environment: Mapping[str, str] | None = None) -> list[str] | None:
    """The words that a Python script prints, or None if it fails. It has `ctypes`, and no site packages."""
    if not os.path.basename(sys.executable or "").startswith("python"):  # we are embedded in another program
        return None
    subprocess = import_late("subprocess")
    command = [sys.executable, "-I", "-S", "-c", _PREAMBLE + script]
    try:
        done = subprocess.run(
            command, env=environment, input="", capture_output=True, text=True, errors="replace"
        )
    except OSError:
        return None
    return None if done.returncode else list(done.stdout.split())
