"""The host's CPU, RAM, swap and load."""

import contextlib
import math
import os
import time
from typing import Any

import psutil

from gputop.model import Snapshot, quantities
from gputop.sources.local.readings import MIB
from gputop.sources.local.threads import Errands

_QUANTITIES = quantities(Snapshot)
_SWAP_EVERY_S = 10
_SHORTEST_CPU_SPAN_S = 0.1


class Host:
    """Read on the /proc thread, because in a container these files can be served by a daemon that hangs."""

    def __init__(self, errands: Errands) -> None:
        self._errands = errands
        self._queued = False
        self._figures: dict[str, Any] = {}
        self._cpu_times = (-math.inf, 0.0, 0.0)  # when, all the time, and the idle part
        self._swap_at = -math.inf

    def ask(self) -> None:
        if not self._queued:
            self._queued = True
            self._errands.add([self._read])

    def figures(self) -> dict[str, Any]:
        """Fields of Snapshot, or none if the last reading has not come back."""
        if self._queued:
            return {}
        return {name: value for name, value in self._figures.items() if _QUANTITIES[name].allows(value)}

    def _read(self) -> None:
        for read in (self._read_cpu, self._read_ram, self._read_swap, self._read_load):
            with contextlib.suppress(OSError, ValueError, KeyError):
                read(time.monotonic())
        self._queued = False

    def _read_cpu(self, now: float) -> None:
        then, all_before, idle_before = self._cpu_times
        if now - then < _SHORTEST_CPU_SPAN_S:
            return
        self._figures.pop("cpu_percent", None)
        times = psutil.cpu_times()
        all_s, idle_s = sum(times[:8]), times.idle + times.iowait  # guests are counted in `user` too
        if all_before and all_s > all_before:
            self._figures["cpu_percent"] = (
                round(100 - 100 * (idle_s - idle_before) / (all_s - all_before), 1) + 0.0
            )
        self._cpu_times = (now, all_s, idle_s)

    def _read_ram(self, _: float) -> None:
        ram = psutil.virtual_memory()
        self._figures.update(ram_used_mib=(ram.total - ram.available) // MIB, ram_total_mib=ram.total // MIB)

    def _read_swap(self, now: float) -> None:
        if now - self._swap_at > _SWAP_EVERY_S:
            self._swap_at = now
            swap = psutil.swap_memory()
            self._figures.update(swap_used_mib=swap.used // MIB, swap_total_mib=swap.total // MIB)

    def _read_load(self, _: float) -> None:
        self._figures["load"] = round(os.getloadavg()[0], 2)
