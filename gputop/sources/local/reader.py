"""The thread of one GPU. It calls only NVML, so a hung call costs one row."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any

from gputop.sources.local.calls import Calls, GpuFailure
from gputop.sources.local.card import Card, Reading
from gputop.sources.local.driver import Driver
from gputop.sources.local.peaks import Peaks
from gputop.sources.local.process_lists import Listing
from gputop.sources.local.threads import Crew
from gputop.units import format_time

SILENT_S = 2.0  # one call that takes this long is a hang
_LONGEST_ROUND_S = 3.0
_HEAD_START_S = 0.005
_SECOND_CHANCE_S = 0.1
_STALE_S = 10
_LIST_EVERY_S = 1


class Reader:
    """Reads its GPU when asked, and with `memory_interval` watches its memory in between."""

    def __init__(
        self,
        index: int,
        crew: Crew,
        driver: Driver,
        notice: Callable[[Listing], None] | None = None,
        gpm: bool = False,
        memory_interval: float | None = None,
    ) -> None:
        """Without `notice`, which hears of each process as soon as it is seen, the GPU is only identified."""
        self.index = index
        self.peaks = Peaks()
        self._crew, self._xids, self._notice = crew, driver.xids, notice
        self._gpm, self._memory_interval = gpm, memory_interval
        self._inbox = driver.xids.inbox()
        self._asked_bell, self._served_bell = crew.bell(), crew.bell()
        self._asked = self._served = 0
        self._busy = self._silent = self._registered = False
        self._calls = Calls()
        self._card: Card | None = None
        self._identity: dict[str, Any] = {"index": index}
        self._latest: Reading | None = None
        self._taken: Reading | None = None
        self._used_mib: float | None = None
        self._listed_at = -math.inf
        driver.start(f"GPU {index}", self._run)

    def ask(self) -> None:
        self._asked += 1
        self._asked_bell.ring()

    def wait(self, deadline: float, patience_s: float) -> None:
        """Until it has answered, or has been in one call for `patience_s`."""
        started = time.monotonic()
        while self._served != self._asked and not self._crew.stopped:
            until = self._calls.progress_at + patience_s if self._busy else math.inf
            if not self._silent:  # it may be we who were stopped, as by Ctrl-Z
                until = max(until, started + _SECOND_CHANCE_S)
            seconds = min(until, deadline) - time.monotonic()
            if seconds <= 0:
                return
            self._served_bell.wait(min(seconds, patience_s))

    def take(self) -> Reading:
        """What it has read since the last time. Old figures are never given twice."""
        silent_s = time.monotonic() - self._calls.progress_at
        self._silent = self._served != self._asked and self._busy and silent_s >= SILENT_S
        latest, values = self._latest, self._identity.copy()
        if self._inbox:
            values["xids"] = tuple(self._inbox.popleft() for _ in range(len(self._inbox)))
        if self._silent:
            values["error"] = f"not answering for {format_time(silent_s)}"
        elif latest and (latest is not self._taken or "error" in latest.values):
            self._taken = latest
            return Reading(values | latest.values, latest.listing, latest.sm_shares)
        self._taken = latest
        return Reading(values, {})

    def _run(self) -> None:
        period = self._memory_interval
        while not self._crew.stopped:
            # Every GPU's glance falls on the same beat, which wakes the CPU once for all.
            self._asked_bell.wait(period and period - time.monotonic() % period)
            if self._crew.stopped:
                break
            ticket = self._asked
            self._calls.progress_at = now = time.monotonic()
            self._busy = True
            try:
                if ticket != self._served:
                    self._read(now)
                elif self._card:
                    self._glance(self._card, now)
            except GpuFailure as failure:
                self._latest = Reading({"error": str(failure)}, {})
                self._close_card()
            self._busy = False
            if ticket != self._served:
                self._served = ticket
                self._served_bell.ring()
        self._close_card()

    def _read(self, now: float) -> None:
        self._calls.begin()
        card = self._card = self._card or Card(self._calls, self.index, self._gpm)
        self._calls.begin()  # a handle alone is no sign of life
        self._identity = self._identity | card.identify()
        reading = card.read(now) if self._notice else card.describe(now)
        self._calls.require_an_answer()
        if self._notice and not self._registered:
            self._registered = bool(self._calls.ask(self._xids.register, card.handle, self._inbox))
        self._saw(now, reading.values.get("memory_used_mib"), reading.listing)
        self._identity = self._identity | {"sampled_at": time.time()}
        # After a long hang, the first figures are from before it.
        self._latest = reading if time.monotonic() - now < _STALE_S else None

    def _glance(self, card: Card, now: float) -> None:
        used = card.memory_used()
        if (used is not None and used != self._used_mib) or now - self._listed_at > _LIST_EVERY_S:
            values = {} if used is None else {"memory_used_mib": used}
            listing = card.list_processes(now, values)
            self._saw(now, values.get("memory_used_mib"), listing)

    def _saw(self, now: float, used_mib: float | None, listing: Listing) -> None:
        self._used_mib, self._listed_at = used_mib, now
        if self._memory_interval:
            self.peaks.add(used_mib, listing)
        if self._notice:
            self._notice(listing)

    def _close_card(self) -> None:
        """A GPU that returns needs a new handle, and may support other things."""
        if self._card:
            self._card.close()
        self._card, self._calls, self._registered = None, Calls(), False


def read_all(readers: Sequence[Reader], patience_s: float) -> list[Reading]:
    """Reads every GPU afresh, and gives what has arrived by the deadline."""
    deadline = time.monotonic() + _LONGEST_ROUND_S
    for reader in readers:
        reader.ask()
        # Threads that run side by side pass the GIL to and fro at each call, at several times the cost.
        reader.wait(time.monotonic() + _HEAD_START_S, patience_s)
    for reader in readers:
        reader.wait(deadline, patience_s)
    return [reader.take() for reader in readers]
