"""The host's CPU, RAM, swap and load."""

import contextlib
import math
import os
import time
import warnings
from typing import NamedTuple

from gputop.loading.imports import import_late
from gputop.model import Snapshot, quantities
from gputop.sources.local.threads import TaskQueue

_QUANTITIES = quantities(Snapshot)
_CPU_EVERY_S, _MEMORY_EVERY_S = 0.09, 1.8
_GRACE_S = 3
# psutil would print this over the dashboard, in sandboxes that hide figures which we do not use.
warnings.filterwarnings("ignore", ".* memory stats couldn't be determined", RuntimeWarning, "psutil")


class _HostFigures(NamedTuple):
    """Some fields of Snapshot, and when they are next to be read."""

    due_at: float
    values: dict[str, float]


class HostReader:
    """The reader of the host's figures. It runs on the /proc thread, since a container's daemon may hang it.

    psutil is imported there too, at the first `ask`, since that would delay a start by 20 ms.
    """

    def __init__(self, tasks: TaskQueue) -> None:
        self._tasks = tasks
        self._queued = False
        self._cpu_s: tuple[float, float] | None = None  # all the time, and the idle part
        self._every_s = {self._cpu: _CPU_EVERY_S, _memory_and_load: _MEMORY_EVERY_S}
        self._parts = dict.fromkeys(self._every_s, _HostFigures(-math.inf, {}))

    def ask(self) -> None:
        if not self._queued:
            self._queued = True
            self._tasks.add([self._read])

    def figures(self) -> dict[str, float]:
        """Fields of Snapshot, less those that are overdue."""
        parts = [part.values for part in self._parts.values() if time.monotonic() < part.due_at + _GRACE_S]
        return {
            name: value for part in parts for name, value in part.items() if _QUANTITIES[name].allows(value)
        }

    def _read(self) -> None:
        for read, every_s in self._every_s.items():
            if time.monotonic() >= self._parts[read].due_at:
                values = {}
                # /proc may be odd, and a program that has given up root may be unable to import.
                with contextlib.suppress(OSError, ValueError, LookupError, TypeError, ImportError):
                    values = read()
                self._parts[read] = _HostFigures(time.monotonic() + every_s, values)
        self._queued = False

    def _cpu(self) -> dict[str, float]:
        """Not psutil.cpu_percent, which gives 0 where it has nothing to compare with."""
        times, before = import_late("psutil").cpu_times(), self._cpu_s
        # The guests' time is in `user` too.
        every, idle = self._cpu_s = sum(times) - times.guest - times.guest_nice, times.idle + times.iowait
        if before is None or every <= before[0]:
            return {}
        return {"cpu_percent": round(1000 * (1 - (idle - before[1]) / (every - before[0]))) / 10}


def _memory_and_load() -> dict[str, float]:
    psutil = import_late("psutil")
    ram, swap = psutil.virtual_memory(), psutil.swap_memory()
    return {
        "ram_used_mib": (ram.total - ram.available) // 2**20,
        "ram_total_mib": ram.total // 2**20,
        "swap_used_mib": swap.used // 2**20,
        "swap_total_mib": swap.total // 2**20,
        "load": round(os.getloadavg()[0], 2),
    }
