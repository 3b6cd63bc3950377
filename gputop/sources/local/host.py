"""The host's CPU, RAM, swap and load."""

import contextlib
import math
import os
import time

import psutil

from gputop.model import Snapshot, quantities
from gputop.sources.local.readings import MIB
from gputop.sources.local.threads import Errands

_QUANTITIES = quantities(Snapshot)
_GRACE_S = 3


class Host:
    """Read on the /proc thread, because in a container these files can be served by a daemon that hangs."""

    def __init__(self, errands: Errands) -> None:
        self._errands = errands
        self._queued = False
        self._cpu_times: tuple[float, float] | None = None  # all the time, and the idle part
        self._every_s = {self._cpu: 0.09, _load: 1.8, _ram: 1.8, _swap: 10}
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
        """Not psutil.cpu_percent, whose state we would share with the program that we run in."""
        times, before = psutil.cpu_times(), self._cpu_times
        all_s, idle_s = self._cpu_times = sum(times[:8]), times.idle + times.iowait  # `user` includes guests
        if before is None or all_s <= before[0]:
            return {}
        return {"cpu_percent": round(1000 * (1 - (idle_s - before[1]) / (all_s - before[0]))) / 10}


def _ram() -> dict[str, float]:
    ram = psutil.virtual_memory()
    return {"ram_used_mib": (ram.total - ram.available) // MIB, "ram_total_mib": ram.total // MIB}


def _swap() -> dict[str, float]:
    swap = psutil.swap_memory()
    return {"swap_used_mib": swap.used // MIB, "swap_total_mib": swap.total // MIB}


def _load() -> dict[str, float]:
    return {"load": round(os.getloadavg()[0], 2)}
