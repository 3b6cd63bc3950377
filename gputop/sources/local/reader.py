"""The thread of one GPU. It calls only NVML, so a hung call costs one row."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gputop.formatting.units import format_time
from gputop.sources.local.calls import Calls, GpuFailure
from gputop.sources.local.card import Card, Reading
from gputop.sources.local.driver import Driver
from gputop.sources.local.peaks import Peaks
from gputop.sources.local.process_lists import Listing
from gputop.sources.local.threads import Crew
from gputop.sources.local.watch import MemoryWatch

SILENT_S = 2.0  # one call that takes this long is a hang
_LONGEST_ROUND_S = 3.0
_RELAY_S = 0.01
_SECOND_CHANCE_S = 0.3
_INTERRUPTED_ROUND_S = _LONGEST_ROUND_S + _SECOND_CHANCE_S + 1
_STALE_S = 10
_STARVED_S = 5  # without figures, from a GPU whose calls each return too soon to count as a hang
_LIST_EVERY_S = 1.05  # a little late, so that a snapshot each second makes it needless


class Reader:
    """Reads its GPU when asked. With a `watch`, it also lists the processes when the memory changes."""

    def __init__(
        self,
        index: int,
        crew: Crew,
        driver: Driver,
        notice: Callable[[Listing], None] | None = None,
        gpm: bool = False,
        watch: MemoryWatch | None = None,
    ) -> None:
        """Without `notice`, which hears of each process as soon as it is seen, the GPU is only identified."""
        self.peaks = Peaks()
        self._index, self._crew, self._xids = index, crew, driver.add_xids()
        self._notice, self._gpm, self._watch = notice, gpm, watch
        self._asked_bell, self._served_bell = crew.bell(), crew.bell()
        self._asked = self._served = 0
        self._successor: Reader | None = None
        self._busy = self._registered = self._silent = False
        self._starved_since: float | None = None
        self._calls, self._watch_calls = Calls(), Calls()
        self._card: Card | None = None
        self._identity: dict[str, Any] = {"index": index}
        self._latest: Reading | None = None
        self._taken: Reading | None = None
        self._used_mib: float | None = None
        self._listed_at = -math.inf
        driver.start(f"GPU {index}", self._run)
        if watch:
            watch.glances.append(self._glance_for_watch)

    def ask(self, successor: "Reader | None" = None) -> None:
        """It reads once it is woken, and then wakes `successor`."""
        self._successor = successor
        self._asked += 1

    def wake(self) -> None:
        if self._served != self._asked:
            self._asked_bell.ring()

    def wait(self, deadline: float, patience_s: float) -> None:
        """Until it has answered, or has been in one call for `patience_s`."""
        while self._served != self._asked and not self._crew.stopped:
            until = self._calls.progress_at + patience_s if self._busy else math.inf
            seconds = min(until, deadline) - time.monotonic()
            if seconds <= 0:
                return
            self._served_bell.wait(min(seconds, patience_s))

    def wait_before_alarm(self, deadline: float) -> None:
        """It may be we who were stopped, as by Ctrl-Z, so no GPU is called silent without a second chance."""
        if not self._silent and self._is_overdue():
            self.wait(deadline, math.inf)

    def take(self) -> Reading:
        """What it has read since the last time. Old figures are never given twice."""
        now = time.monotonic()
        silent_s, self._silent = now - self._calls.progress_at, self._is_overdue()
        latest, taken, values = self._latest, self._taken, self._identity.copy()
        self._taken = latest
        if xids := self._xids.take():
            values["xids"] = xids
        if not self._silent and latest and (latest is not taken or "error" in latest.values):
            self._starved_since = None
            return Reading(values | latest.values, latest.listing, latest.sm_shares)
        self._starved_since = self._starved_since or now
        if self._silent:
            values["error"] = f"not answering for {format_time(silent_s)}"
        elif (starved_s := now - self._starved_since) >= _STARVED_S:
            values["error"] = f"not answering in time: no figures for {format_time(starved_s)}"
        return Reading(values, {})

    def _is_overdue(self) -> bool:
        in_a_call = self._served != self._asked and self._busy
        return in_a_call and time.monotonic() - self._calls.progress_at >= SILENT_S

    def _run(self) -> None:
        while not self._crew.stopped:
            self._asked_bell.wait(self._rest_s())
            if not self._crew.stopped:
                self._work()
        self._close_card()

    def _rest_s(self) -> float | None:
        if not (self._watch and self._card):
            return None
        return (
            self._watch.period_s
            if self._watch.behind()
            else self._listed_at + _LIST_EVERY_S - time.monotonic()
        )

    def _work(self) -> None:
        ticket = self._asked
        self._calls.progress_at = now = time.monotonic()
        self._busy = True
        try:
            if ticket != self._served:
                self._read(now)
            elif self._watch and self._card:
                self._glance(self._card, now)
        except GpuFailure as failure:
            self._latest = Reading({"error": str(failure)}, {})
            self._close_card()
        self._busy = False
        if ticket != self._served:
            self._served = ticket
            self._served_bell.ring()
            if successor := self._successor:
                successor.wake()

    def _read(self, now: float) -> None:
        self._calls.begin()
        card = self._card = self._card or Card(self._calls, self._index, self._gpm)
        self._calls.begin()  # a handle alone is no sign of life
        self._identity = self._identity | card.identify()
        reading = card.read(now) if self._notice else card.describe(now)
        self._calls.require_an_answer()
        if self._notice and not self._registered:
            self._registered = bool(self._calls.ask(self._xids.register, card.handle))
        self._saw(now, reading.values.get("memory_used_mib"), reading.listing)
        self._identity = self._identity | {"sampled_at": time.time()}
        # After a long hang, the first figures are from before it.
        self._latest = reading if time.monotonic() - now < _STALE_S else None

    def _glance(self, card: Card, now: float) -> None:
        used = card.memory_used(self._calls)
        if (used is not None and used != self._used_mib) or now - self._listed_at >= _LIST_EVERY_S:
            values = {"memory_used_mib": used}
            listing = card.list_processes(now, values)
            self._saw(now, values["memory_used_mib"], listing)

    def _glance_for_watch(self) -> None:
        """On the watch's thread. A GPU that is in a call already may be hung, and is left alone."""
        card = self._card
        try:
            used = card.memory_used(self._watch_calls) if card and not self._busy else None
        except GpuFailure:  # the next reading reports it
            return
        if used is not None and used != self._used_mib:
            self.peaks.add(used, {})
            self._asked_bell.ring()

    def _saw(self, now: float, used_mib: float | None, listing: Listing) -> None:
        self._used_mib, self._listed_at = used_mib, now
        if self._watch:
            self.peaks.add(used_mib, listing)
        if self._notice:
            self._notice(listing)

    def _close_card(self) -> None:
        """A GPU that returns needs a new handle, and may support other things."""
        if self._card:
            self._card.close()
        self._card, self._calls, self._registered = None, Calls(), False


class Round(NamedTuple):
    began: float
    wall_time: float
    readings: list[Reading]


def read_all(readers: Sequence[Reader], patience_s: float) -> Round:
    """Reads every GPU afresh, and gives what has arrived by the deadline."""
    began, wall_time = _ask_all(readers, patience_s)
    if time.monotonic() - began > _INTERRUPTED_ROUND_S:  # we were stopped, so its figures are of two moments
        began, wall_time = _ask_all(readers, patience_s)
    return Round(began, wall_time, [reader.take() for reader in readers])


def _ask_all(readers: Sequence[Reader], patience_s: float) -> tuple[float, float]:
    """Returns when it began, by the monotonic clock and by the wall clock."""
    began, wall_time = time.monotonic(), time.time()
    # Threads that run side by side pass the GIL to and fro at each call, at several times the cost. So they
    # run as a relay, and all at once only if that is slow.
    for reader, successor in zip(readers, [*readers[1:], None], strict=True):
        reader.ask(successor)
    readers[0].wake()
    readers[-1].wait(began + _RELAY_S, patience_s)
    for reader in readers:
        reader.wake()
    for reader in readers:
        reader.wait(began + _LONGEST_ROUND_S, patience_s)
    deadline = time.monotonic() + _SECOND_CHANCE_S
    for reader in readers:
        reader.wait_before_alarm(deadline)
    return began, wall_time
