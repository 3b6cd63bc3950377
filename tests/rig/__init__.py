"""A stand-in NVIDIA driver, and a pseudo-terminal to run programs on it."""

import sys
from pathlib import Path

from tests.rig.machine import ALL, Rig
from tests.rig.scenes import SCENES
from tests.rig.terminal import Terminal

GPUTOP = str(Path(sys.executable).with_name("gputop"))
JOB = [sys.executable, str(Path(__file__).with_name("job.py"))]

__all__ = ["ALL", "GPUTOP", "JOB", "SCENES", "Rig", "Terminal"]
