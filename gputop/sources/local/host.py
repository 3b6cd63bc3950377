"""The host's CPU, RAM, swap and load. Importing psutil for these would delay every command by a tenth."""

import contextlib
import math
import os
import re
import time

from gputop.model import Snapshot, quantities
from gputop.sources.local.threads import Errands

_QUANTITIES = quantities(Snapshot)
_GRACE_S = 3
_MEMORY_LINE = re.compile(r"^((?:Mem|Swap)\w+): +(\d+)", re.MULTILINE)


class Host:
    """Read on the /proc thread, because in a container these files can be served by a daemon that hangs."""

    def __init__(self, errands: Errands) -> None:
        self._errands = errands
        self._queued = False
        self._cpu_ticks: tuple[int, int] | None = None  # all the time, and the idle part
        self._every_s = {self._cpu: 0.09, _load: 1.8, _memory: 1.8}
        # When each is due, and its figures.
        self._parts: dict[object, tuple[float, dict[str, float]]] = dict.fromkeys(
            self._every_s, (-math.inf, {})
        )

    def ask(self) -> None:
        if not self._queued:
            self._queued = True
            self._errands.add([self._read])

    def figures(self) -> dict[str, float]:
        """Fields of Snapshot, less those that are overdue."""
        parts = [figures for due, figures in self._parts.values() if time.monotonic() < due + _GRACE_S]
        return {
            name: value for part in parts for name, value in part.items() if _QUANTITIES[name].allows(value)
        }

    def _read(self) -> None:
        now = time.monotonic()
        for read, every_s in self._every_s.items():
            if now >= self._parts[read][0]:
                figures = {}
                with contextlib.suppress(OSError, ValueError, KeyError):
                    figures = read()
                self._parts[read] = (now + every_s, figures)
        self._queued = False

    def _cpu(self) -> dict[str, float]:
        with open("/proc/stat", "rb") as file:
            ticks = [int(word) for word in file.readline().split()[1:9]]  # the guests' time is in `user` too
        before = self._cpu_ticks
        every, idle = self._cpu_ticks = sum(ticks), sum(ticks[3:5])
        if before is None or every <= before[0]:
            return {}
        return {"cpu_percent": round(1000 * (1 - (idle - before[1]) / (every - before[0]))) / 10}


def _memory() -> dict[str, float]:
    with open("/proc/meminfo") as file:
        kib = {name: int(value) for name, value in _MEMORY_LINE.findall(file.read())}
    return {
        "ram_used_mib": (kib["MemTotal"] - kib["MemAvailable"]) // 1024,
        "ram_total_mib": kib["MemTotal"] // 1024,
        "swap_used_mib": (kib["SwapTotal"] - kib["SwapFree"]) // 1024,
        "swap_total_mib": kib["SwapTotal"] // 1024,
    }


def _load() -> dict[str, float]:
    return {"load": round(os.getloadavg()[0], 2)}
