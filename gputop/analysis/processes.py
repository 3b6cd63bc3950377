"""Follows the processes of one GPU: their peaks, growth and rest, and when they start and end."""

import math
from typing import NamedTuple

from gputop.analysis.growth import Growth
from gputop.analysis.jobs import process_name
from gputop.analysis.memory_full import FullWatch
from gputop.analysis.thresholds import IDLE_UTILIZATION_TO_STAY
from gputop.formatting.text import clean
from gputop.formatting.units import format_reading
from gputop.model import FIRST_GROUP_KEY, Gpu, Process, build
from gputop.vendors import vendor_of

_NAME_WAIT_S = 3  # a process is listed before /proc has been read for its command
_COMMAND_LENGTH = 120
_MOST_UNSEEN = 4096  # where the list is never whole, nothing ever ends, and this bounds what we keep


class PendingEvent(NamedTuple):
    """An event that has yet to be given its time and its GPU."""

    kind: str
    text: str
    pid: int | None = None
    user: str | None = None
    state: str | None = None
    while_full: bool | None = None


class _WatchedProcess:
    """One process's peak, growth and rest, and whether its start has been announced."""

    __slots__ = (
        "announce_by", "given", "growth", "idle_since", "known", "mib", "peak", "rate", "result",
        "seen_working", "valid_until",
    )  # fmt: skip

    def __init__(self, process: Process, announce_by: float | None) -> None:
        self.given = self.result = process
        self.known = process  # the last reading that named it
        self.announce_by = announce_by
        self.valid_until = -math.inf
        self.growth: Growth | None = None
        self.mib: float | None = None
        self.peak: float | None = None
        self.rate: float | None = None
        self.idle_since: float | None = None
        self.seen_working = announce_by is not None  # or seen to start, which dates its rest as well

    def update(self, process: Process, now: float, epoch: float, gpu_is_idle: bool | None) -> None:
        self.given = process
        if process.command is not None or self.known.command is None:
            self.known = process
        mib = process.memory_mib
        if (mib is not None and mib != self.mib) or now >= self.valid_until:
            self._reconsider(mib, now)
        if (spike := process.memory_peak_mib) is not None and (self.peak is None or spike > self.peak):
            self.peak = spike
        values = process.__dict__.copy()
        values["memory_peak_mib"], values["memory_growth_mib_s"] = self.peak, self.rate
        if gpu_is_idle or (process.sm_percent == 0 and gpu_is_idle is not None):
            self.idle_since = self.idle_since or round(now + epoch)
            values["idle_since"], values["idle_began_earlier"] = self.idle_since, not self.seen_working
        else:
            self.idle_since, self.seen_working = None, bool(process.sm_percent)
        self.result = build(Process, values)

    def _reconsider(self, mib: float | None, now: float) -> None:
        if mib is not None and mib != self.mib:
            self.mib = mib
            if self.growth is None:
                self.growth = Growth(now, mib)
            else:
                self.growth.add(now, mib)
            if self.peak is None or mib > self.peak:
                self.peak = mib
        self.rate, self.valid_until = self.growth.rate(now) if self.growth else (None, math.inf)

    def is_another(self, process: Process) -> bool:
        """Whether a different start time proves that the PID was reused. A missing one proves nothing."""
        return None not in (self.known.start_time, process.start_time)

    def started(self) -> PendingEvent:
        self.announce_by = None
        return self._event("process_start", "started")

    def ended(self, memory: FullWatch) -> list[PendingEvent]:
        was_full = memory.was_full_for(self.known)
        when = " while the GPU was full" if was_full else ""
        peak = "" if self.peak is None else f", peak {format_reading(self.peak, 'MiB')}"
        end = self._event("process_end", f"ended{when}{peak}")._replace(while_full=was_full)
        return [end] if self.announce_by is None else [self.started(), end]

    def _event(self, kind: str, what: str) -> PendingEvent:
        pid, user, command = self.known.pid, self.known.user, process_name(self.known)
        owner = f" ({user})" if user else ""
        name = f": {clean(command, _COMMAND_LENGTH)}" if command else ""
        return PendingEvent(kind, f"PID {pid}{owner} {what}{name}", pid, user)


class ProcessWatch:
    """Follows one GPU's processes, and makes an event of each start and end, and of full memory.

    Only a list that could be read shows that a process has ended. The first such list causes no event.
    """

    __slots__ = ("_gpu_is_idle", "_has_baseline", "_memory", "tracks")

    def __init__(self) -> None:
        self.tracks: dict[int | tuple[int, str], _WatchedProcess] = {}
        self._has_baseline = False
        self._gpu_is_idle: bool | None = None
        self._memory = FullWatch()

    def interrupt(self) -> None:
        """Notes a gap, across which no process is known to have stayed idle, nor memory full."""
        self._memory = FullWatch()
        for track in self.tracks.values():
            track.idle_since, track.seen_working, track.valid_until = None, False, -math.inf

    def restart_growth(self) -> None:
        for track in self.tracks.values():
            track.growth, track.mib, track.valid_until = None, None, -math.inf
            if track.announce_by is not None:
                track.announce_by = -math.inf

    def add(self, gpu: Gpu, now: float, epoch: float, events: list[PendingEvent]) -> tuple[Process, ...]:
        """`now` is monotonic, and `epoch` turns it into Unix time."""
        for text, grower in self._memory.add(gpu, now, epoch):
            pid = grower.pid if grower and grower.pid < FIRST_GROUP_KEY else None
            events.append(PendingEvent("memory_full", text, pid, grower and grower.user))
        shows_ends = gpu.processes_listed or (gpu.utilization is not None and vendor_of(gpu).keeps_listing)
        if not (gpu.processes or shows_ends):
            return ()
        before, tracks, results = self.tracks, {}, []
        was_idle, self._gpu_is_idle = self._gpu_is_idle, _is_idle(gpu)
        renew = was_idle != self._gpu_is_idle
        for process in gpu.processes:
            key = process.pid if process.mig_uuid is None else (process.pid, process.mig_uuid)
            track = before.pop(key, None)
            if track is None or process is not track.given or now >= track.valid_until or renew:
                if track and process.start_time != track.known.start_time and track.is_another(process):
                    events += track.ended(self._memory)
                    track = None
                if track is None:
                    track = _WatchedProcess(process, now + _NAME_WAIT_S if self._has_baseline else None)
                track.update(process, now, epoch, self._gpu_is_idle)
            if track.announce_by is not None and (
                process.command or process.foreign or now >= track.announce_by
            ):
                events.append(track.started())
            tracks[key] = track
            results.append(track.result)
        if shows_ends:
            self._has_baseline = True
            for track in before.values():
                events += track.ended(self._memory)
        elif len(before) <= _MOST_UNSEEN:
            tracks.update(before)
        self.tracks = tracks
        return tuple(results)


def _is_idle(gpu: Gpu) -> bool | None:
    """True if nothing runs on it, and False if the processes' shares say who works. Otherwise None."""
    if any(process.sm_percent for process in gpu.processes):
        return False
    if gpu.utilization is None or gpu.utilization > IDLE_UTILIZATION_TO_STAY:
        return None
    return True
