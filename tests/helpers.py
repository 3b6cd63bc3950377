"""Ways to use gputop as its users do."""

import os
import subprocess
import sys
import textwrap
import time

from tests import starts
from tests.rig import GPUTOP

# Far longer than anything takes, so that a slow machine fails no test.
PATIENCE_S = 40


def gputop(rig, *arguments, input=None, **variables):
    """Runs the installed command to its end: on `rig`, or with no driver if that is None."""
    return starts.run([GPUTOP, *arguments], _env(rig, variables), input or "", 3 * PATIENCE_S)


def python(rig, script, **variables):
    """Runs a script in a fresh interpreter, which has imported nothing yet."""
    command = [sys.executable, "-c", textwrap.dedent(script)]
    return subprocess.run(
        command, env=_env(rig, variables), input="", capture_output=True, text=True, timeout=3 * PATIENCE_S
    )


def eventually(condition, seconds=PATIENCE_S):
    """Waits until `condition()` is true, and returns its value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.02)
    return value


def _env(rig, variables):
    return (rig.env if rig else dict(os.environ)) | variables
