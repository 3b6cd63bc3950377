"""What a dashboard costs the machine and the SSH link, measured from outside."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import NamedTuple

from tests.rig.machine import ALL, Rig
from tests.rig.terminal import Terminal


class Cost(NamedTuple):
    first_frame_s: float
    cpu_ms_per_s: float
    rss_mib: float
    bytes_per_s: float
    calls_per_s: float


def measure(rig: Rig, command: Sequence[str], seconds: float = 10, warm_up: float = 5) -> Cost:
    """The first frame is the first output that names a GPU; the rest is the steady state."""
    with Terminal(command, rig.env) as terminal:
        if not terminal.read(30, until=rb"H100|A100|RTX|GTX|GB10"):
            raise RuntimeError(f"{command[0]} drew no GPU:\n{terminal.screen().strip()}")
        first_frame = time.monotonic() - terminal.started
        terminal.read(warm_up)
        cpu, written, calls = terminal.cpu_seconds(), len(terminal.output), rig.get(ALL, "calls")
        terminal.read(seconds)
        if not terminal.running():
            raise RuntimeError(f"{command[0]} ended:\n{terminal.screen().strip()}")
        return Cost(
            first_frame,
            (terminal.cpu_seconds() - cpu) * 1000 / seconds,
            terminal.rss_mib(),
            (len(terminal.output) - written) / seconds,
            (rig.get(ALL, "calls") - calls) / seconds,
        )


def cpu_share(rig: Rig, command: Sequence[str], seconds: float = 20, warm_up: float = 5) -> float:
    """The share of one core that a command which draws nothing uses in its steady state."""
    with Terminal(command, rig.env) as terminal:
        terminal.read(warm_up)
        before = terminal.cpu_seconds()
        terminal.read(seconds)
        if not terminal.running():
            raise RuntimeError(f"{command[0]} ended:\n{terminal.screen().strip()}")
        return (terminal.cpu_seconds() - before) / seconds
