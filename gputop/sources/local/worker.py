"""The thread of one GPU. It waits for nothing but its device, so a hung call costs one row."""

import contextlib
import math
import time
from collections.abc import Callable
from typing import Any

from gputop.sources.local.backend import Device, DeviceFailure, DeviceReading, Listing
from gputop.sources.local.memory_watch import MemoryPeaks, MemoryWatch
from gputop.sources.local.threads import ThreadGroup

_STALE_S = 10


class GpuWorker:
    """Reads a GPU when asked. With a `watch`, it also lists the processes when the memory changes."""

    def __init__(
        self,
        device: Device,
        threads: ThreadGroup,
        on_listing: Callable[[Listing], None] = lambda _: None,
        watch: MemoryWatch | None = None,
    ) -> None:
        self.device = device
        self.identity: dict[str, Any] = {"vendor": device.vendor}  # fields of Gpu that outlast a failure
        self.latest: DeviceReading | None = None
        self.peaks = MemoryPeaks(device, watch) if watch else None
        self._threads, self._on_listing = threads, on_listing
        self._work_due, self._answered = threads.wakeup(), threads.wakeup()
        self._asked = self._served = 0
        self._successor: GpuWorker | None = None
        self._busy_since: float | None = None
        self._is_open = False
        threads.start("GPU", self._run)
        if watch:
            watch.polls.append(self._poll_for_watch)

    def ask(self, successor: "GpuWorker | None" = None) -> None:
        """Asks for a reading. It is taken after `wake`, and then `successor` is woken."""
        self._successor = successor
        self._asked += 1

    def wake(self) -> None:
        if self._served != self._asked:
            self._work_due.set()

    def wait(self, deadline: float, patience_s: float = math.inf) -> None:
        """Waits until it has answered, or has been in one call for `patience_s`."""
        while self._served != self._asked and not self._threads.stopped:
            seconds = min(patience_s - self.blocked_s(), deadline - time.monotonic())
            if seconds <= 0:
                return
            self._answered.wait(seconds)

    def blocked_s(self) -> float:
        """How long one call has kept it from answering."""
        since = self._busy_since
        if since is None or self._served == self._asked:
            return 0
        return time.monotonic() - max(since, self.device.progress_at())

    def _run(self) -> None:
        while not self._threads.stopped:
            self._work_due.wait(self.peaks.seconds_to_poll() if self.peaks and self._is_open else None)
            if not self._threads.stopped:
                self._work()
        self.device.close()

    def _work(self) -> None:
        ticket = self._asked
        self._busy_since = now = time.monotonic()
        try:
            if ticket != self._served:
                self._read(now)
            elif self.peaks and self._is_open and (reading := self.peaks.poll_processes(now)):
                self._note_processes(now, reading)
        except DeviceFailure as failure:
            self.latest = DeviceReading({"error": str(failure), "error_kind": failure.kind}, {})
            self._is_open = False
            self.device.close()
        self._busy_since = None
        if ticket != self._served:
            self._served = ticket
            self._answered.set()
            if successor := self._successor:
                successor.wake()

    def _read(self, now: float) -> None:
        self.identity = self.identity | self.device.identify()
        reading, self._is_open = self.device.read(now), True
        self._note_processes(now, reading)
        self.identity = self.identity | {"sampled_at": time.time()}
        # After a long hang, the first figures are from before it.
        self.latest = reading if time.monotonic() - now < _STALE_S else None

    def _note_processes(self, now: float, reading: DeviceReading) -> None:
        if self.peaks:
            self.peaks.add(now, reading)
        self._on_listing(reading.listing)

    def _poll_for_watch(self) -> None:
        """On the watch's thread. A GPU that is in a call already may be hung, and is left alone."""
        if self.peaks and self._is_open and self._busy_since is None:
            with contextlib.suppress(DeviceFailure):  # the next reading reports it
                if self.peaks.poll_memory():
                    self._work_due.set()
