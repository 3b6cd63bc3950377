"""Reads the GPUs' memory between snapshots, to catch short peaks."""

import math
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from gputop.sources.local.backend import Device, DeviceReading, ListedProcess, Listing, larger
from gputop.sources.local.threads import ThreadGroup

_LATE_S = 0.02
_LIST_EVERY_S = 1.05  # a little late, so that a snapshot each second makes it needless


class MemoryPace(NamedTuple):
    """The mean and the longest time between two readings of a GPU's memory."""

    mean_s: float
    longest_s: float


class MemoryWatch:
    """One thread that polls all the GPUs, since waking one for each costs several times as much.

    A slow or hung GPU holds it up. It is then `behind`, and each GPU's own thread polls for itself.
    """

    def __init__(self, threads: ThreadGroup, period_s: float) -> None:
        self.period_s = period_s
        self.polls: list[Callable[[], None]] = []
        self._threads, self._stop = threads, threads.wakeup()
        self._began_at = time.monotonic()
        self._slow = False
        threads.start("memory", self._run)

    def behind(self) -> bool:
        return self._slow or time.monotonic() - self._began_at > 2 * self.period_s + _LATE_S

    def _run(self) -> None:
        while not self._threads.stopped:
            self._began_at = time.monotonic()
            for poll in self.polls:
                poll()
            took_s = time.monotonic() - self._began_at
            self._slow = took_s > self.period_s + _LATE_S
            self._stop.wait(self.period_s - took_s % self.period_s)


class MemoryPeaks:
    """The most memory that one GPU and each of its processes have used since the last snapshot."""

    def __init__(self, device: Device, watch: MemoryWatch) -> None:
        self._device, self._watch = device, watch
        self._lock = threading.Lock()
        self._peak_mib: float | None = None
        self._processes: Listing = {}
        self._used_mib: float | None = None  # when the processes were last listed
        self._listed_at = -math.inf
        self._readings = 0
        self._first_at = self._last_at = self._longest_s = 0.0

    def seconds_to_poll(self) -> float:
        """How long the GPU's own thread may sleep."""
        if self._watch.behind():
            return self._watch.period_s
        return self._listed_at + _LIST_EVERY_S - time.monotonic()

    def poll_memory(self) -> bool:
        """From any thread. Whether the memory has changed, so that the processes should be listed."""
        used = self._read_memory()
        if used is None or used == self._used_mib:
            return False
        self._raise_to(used, {})
        return True

    def poll_processes(self, now: float) -> DeviceReading | None:
        """On the GPU's thread. Lists the processes, if the memory has changed or the list is old."""
        used = self._read_memory()
        self._raise_to(used, {})
        if (used is not None and used != self._used_mib) or now - self._listed_at >= _LIST_EVERY_S:
            return self._device.list_processes(now, used)
        return None

    def add(self, now: float, reading: DeviceReading) -> None:
        self._used_mib, self._listed_at = reading.values.get("memory_used_mib"), now
        self._count(self._used_mib)
        self._raise_to(self._used_mib, reading.listing)

    def take(self) -> tuple[float | None, Listing]:
        """The GPU's peak and those of its processes. They then start again."""
        with self._lock:
            taken = self._peak_mib, self._processes
            self._peak_mib, self._processes = None, {}
        return taken

    def pace(self) -> MemoryPace | None:
        """How often the memory has really been read, up to now. None if it never was."""
        with self._lock:
            now = time.monotonic()
            if not self._readings:
                return None
            return MemoryPace(
                (now - self._first_at) / self._readings, max(self._longest_s, now - self._last_at)
            )

    def _read_memory(self) -> float | None:
        used = self._device.memory_used()
        self._count(used)
        return used

    def _count(self, used_mib: float | None) -> None:
        if used_mib is None:
            return
        with self._lock:
            now = time.monotonic()
            if self._readings:
                self._longest_s = max(self._longest_s, now - self._last_at)
            else:
                self._first_at = now
            self._readings, self._last_at = self._readings + 1, now

    def _raise_to(self, used_mib: float | None, listing: Listing) -> None:
        with self._lock:
            self._peak_mib = larger(self._peak_mib, used_mib)
            for key, listed in listing.items():
                earlier_mib = self._processes.get(key, listed).memory_mib
                self._processes[key] = ListedProcess(listed.kind, larger(listed.memory_mib, earlier_mib))
