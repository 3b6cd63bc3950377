"""How long one job has been stalled, over all of its GPUs."""

import enum
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from gputop import states
from gputop.analysis.activity import Activity
from gputop.analysis.heuristics import Scale
from gputop.analysis.reasons import explain
from gputop.analysis.thresholds import IDLE_UTILIZATION
from gputop.model import ErrorKind, Gpu, Process, Snapshot, changed, is_gap

_LONGEST_GAP_S = 60  # after a longer pause in watching, as by Ctrl-Z, what we saw before it proves nothing
_MOST_SKIPS = 1024


class _Evidence(enum.Enum):
    """What one sample of one GPU shows about the job."""

    WORKING = enum.auto()
    STALLED = enum.auto()
    UNATTRIBUTED = enum.auto()  # stalled, but its processes could not be listed
    NOT_WORKING = enum.auto()
    MISSING = enum.auto()


class _Skip(NamedTuple):
    """A stretch of time that does not count, because a sample was missing."""

    start: float
    end: float


class JobStall:
    """A job's stall timer. It runs while one of the job's GPUs is stalled and all are seen not to work.

    Stuck ranks show a mix of 100% and 0%. A missing sample neither counts nor restarts the timer.
    `stalled` has the GPUs that show the stall in the latest snapshot, and `seconds` how long it has held.
    `unread` has the numbers of the GPUs whose missing samples keep a stall from counting.
    """

    def __init__(self, owns: Callable[[Process], bool]) -> None:
        self.stalled: list[Gpu] = []
        self.unread: list[int] = []
        self.seconds = 0.0
        self.has_seen_the_job = False
        self._owns = owns
        self._watches: dict[int, _JobGpu] = {}
        self._last: Snapshot | None = None
        self._counting = False
        self._skips: deque[_Skip] = deque(maxlen=_MOST_SKIPS)

    def add(self, snapshot: Snapshot) -> None:
        last, self._last = self._last or snapshot, snapshot
        before, now = last.monotonic_s, snapshot.monotonic_s
        if not 0 <= now - before <= _LONGEST_GAP_S and is_gap(last, snapshot):
            self._counting, self.seconds = False, 0.0
            for watch in self._watches.values():
                watch.restart(now)
        evidence = self._judge(snapshot)
        stalled = [watch for watch, shown in evidence.items() if shown is _Evidence.STALLED]
        doubts = (_Evidence.MISSING,) if stalled else (_Evidence.MISSING, _Evidence.UNATTRIBUTED)
        unread = [watch.index for watch, shown in evidence.items() if shown in doubts]
        suspected = any(watch.activity.state == states.STALLED for watch in evidence)

        self.stalled, self.unread = [], []
        if _Evidence.WORKING in evidence.values() or not (stalled or unread):
            self._counting, self.seconds = False, 0.0
        elif unread or is_gap(last, snapshot):
            self.unread = unread if suspected else []
        else:
            self.stalled = [watch.explained() for watch in stalled]
            self.seconds = self.seconds + now - before if self._counting else self._so_far(evidence, now)
            self._counting = True
        if unread or is_gap(last, snapshot):
            self._skips.append(_Skip(before, now))

    def _judge(self, snapshot: Snapshot) -> dict["_JobGpu", _Evidence]:
        """What each GPU that matters to the job shows."""
        evidence = {}
        for gpu in snapshot.gpus:
            if gpu.index not in self._watches:
                self._watches[gpu.index] = _JobGpu(gpu, snapshot.monotonic_s, self._owns)
            self.has_seen_the_job |= any(map(self._owns, gpu.processes))
        for gpu in snapshot.gpus:
            watch = self._watches[gpu.index]
            shown = watch.add(gpu, snapshot.monotonic_s, job_has_begun=self.has_seen_the_job)
            if shown:
                evidence[watch] = shown
        return evidence

    def _so_far(self, evidence: dict["_JobGpu", _Evidence], now: float) -> float:
        """How long the stall has lasted when it is first seen.

        A stall is recognised some seconds after it began, and those seconds count too.
        """
        since = max(watch.quiet_since() for watch in evidence)
        return (
            now - since - sum(skip.end - max(skip.start, since) for skip in self._skips if skip.end > since)
        )


class _JobGpu:
    """One GPU as a job's stall timer sees it.

    It judges the activity itself, since `Gpu.state` hides that beneath `fault` and `hot`.
    """

    def __init__(self, gpu: Gpu, now: float, owns: Callable[[Process], bool]) -> None:
        self.index = gpu.index
        self._gpu, self._owns = gpu, owns
        self._scale = Scale()
        self._pids: set[int] = set()
        self._is_jobs: bool | None = None  # None until its processes have been listed with the job running
        self._is_shared = False
        self._lost_since: float | None = None
        self.restart(now)

    def restart(self, now: float) -> None:
        self.activity = Activity(now, self._scale, may_presume_stall=True)
        self._pids_since = now

    def add(self, gpu: Gpu, now: float, *, job_has_begun: bool) -> _Evidence | None:
        """None if the GPU has no bearing on the job."""
        self._gpu = gpu
        if gpu.processes_listed:
            self._note_processes(gpu.processes, now, job_has_begun)
        if gpu.error_kind == ErrorKind.LOST:
            self._lost_since = self._lost_since or now
            return _Evidence.NOT_WORKING if self._is_jobs else None
        self._lost_since = None
        is_read = self._has_readings(gpu)
        shows_state = is_read and self.activity.add(gpu, now)
        if self._is_jobs:
            return self._evidence(gpu, shows_state) if is_read else _Evidence.MISSING
        # Work whose owner could never be listed may be the job's.
        is_in_doubt = self._is_jobs is None and job_has_begun and self.activity.state in states.WORKING
        return _Evidence.MISSING if is_in_doubt else None

    def quiet_since(self) -> float:
        """Since when the job has done no work here. Before its processes came, a stall was another job's."""
        if self._lost_since is not None:
            return self._lost_since
        if self.activity.state in states.WORKING:  # the work is another job's
            return self._pids_since
        return max(self.activity.since, self._pids_since)

    def explained(self) -> Gpu:
        return changed(self._gpu, reason=explain(self._gpu, self.activity))

    def _note_processes(self, processes: tuple[Process, ...], now: float, job_has_begun: bool) -> None:
        if (pids := {process.pid for process in processes}) != self._pids:
            self._pids, self._pids_since = pids, now
        if job_has_begun:
            self._is_jobs = any(map(self._owns, processes))
            self._is_shared = not all(map(self._owns, processes))

    def _has_readings(self, gpu: Gpu) -> bool:
        """Whether the sample can be judged.

        Without its power or its SM activity, a GPU that spins would look as if it worked.
        """
        lacks_power = gpu.power_w is None and gpu.sm_activity is None and self._scale.peak_w > 0
        return gpu.utilization is not None and not lacks_power

    def _evidence(self, gpu: Gpu, shows_state: bool) -> _Evidence:
        state = self.activity.state
        if state in states.WORKING:
            if self._is_shared and not gpu.processes_listed:
                return _Evidence.MISSING
            return _Evidence.NOT_WORKING if self._only_others_work(gpu) else _Evidence.WORKING
        if not shows_state:  # the start of a change, or one odd sample
            return _Evidence.MISSING
        if state == states.STALLED and self.activity.confirmed and self._others_are_idle(gpu):
            return _Evidence.STALLED if gpu.processes_listed else _Evidence.UNATTRIBUTED
        return _Evidence.NOT_WORKING

    def _only_others_work(self, gpu: Gpu) -> bool:
        ours_idle = all(_is_idle(process.sm_percent) for process in gpu.processes if self._owns(process))
        return ours_idle and any((process.sm_percent or 0) > IDLE_UTILIZATION for process in gpu.processes)

    def _others_are_idle(self, gpu: Gpu) -> bool:
        """Whether the driver shows that no other job on the GPU is the one that spins."""
        others = (one for one in gpu.processes if not self._owns(one) and one.kind != "graphics")
        return all(_is_idle(process.sm_percent) for process in others)


def _is_idle(percent: float | None) -> bool:
    return percent is not None and percent <= IDLE_UTILIZATION
