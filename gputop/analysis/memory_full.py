"""Notices when a GPU's memory fills, and says who holds it and who grew."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from gputop.analysis import thresholds as limits
from gputop.analysis.jobs import job_key
from gputop.analysis.owners import MemorySplit, Owner, memory_split
from gputop.formatting.units import format_reading, format_time
from gputop.model import FIRST_GROUP_KEY, Gpu, Process, changed

_NAMED = 3
_EVERYONE = 2**16
_SLACK = 0.02  # of the memory: what the driver and a few contexts take beside a server
_PREALLOCATE = ("vllm", "sglang")  # how the labels begin of servers that take all that they can as they start


class Filled(NamedTuple):
    """The news that memory has filled, and the owner who grew most, if any did."""

    text: str
    grower: Owner | None


class _Listing(NamedTuple):
    """The processes that one sample listed, and its monotonic time."""

    at: float
    processes: Sequence[Process]
    epoch: float = 0.0  # turns `at` into Unix time


def most_used_mib(gpu: Gpu) -> float | None:
    """The memory in use, or the most since the sample before where that was watched."""
    spike = gpu.memory_spike_mib
    return gpu.memory_used_mib if spike is None else max(spike, gpu.memory_used_mib or 0)


def is_full(used_mib: float | None, total_mib: float | None) -> bool:
    return used_mib is not None and bool(total_mib) and used_mib > limits.FULL_SHARE * (total_mib or 0)


def at_the_spike(gpu: Gpu, before: Sequence[Process] = ()) -> Sequence[Process]:
    """The processes with what they held at `memory_spike_mib`, which is their peak since the sample before.

    An analysed process has the peak of its whole life, which counts only if it is higher than `before`.
    """
    if (gpu.memory_spike_mib or 0) <= (gpu.memory_used_mib or 0):
        return gpu.processes
    old = {(process.pid, process.memory_peak_mib) for process in before}
    return [
        changed(process, memory_mib=process.memory_peak_mib)
        if process.memory_peak_mib and (process.pid, process.memory_peak_mib) not in old
        else process
        for process in gpu.processes
    ]


class FullWatch:
    """Follows the memory of one GPU, and of each of its MIG instances."""

    __slots__ = ("_instances", "_whole")

    def __init__(self) -> None:
        self._whole = _FillWatch("Memory")
        self._instances: dict[str, _FillWatch] = {}

    def add(self, gpu: Gpu, now: float, epoch: float) -> list[Filled]:
        """`now` is monotonic, and `epoch` turns it into Unix time."""
        news = self._whole.add(
            most_used_mib(gpu), gpu.memory_total_mib, _Listing(now, at_the_spike(gpu), epoch)
        )
        if gpu.mig:
            known = self._instances
            self._instances = {
                part.uuid: known.get(part.uuid) or _FillWatch(f"The memory of MIG instance {part.index}")
                for part in gpu.mig
            }
            for part in gpu.mig:
                inside = [process for process in gpu.processes if process.mig_uuid == part.uuid]
                news += self._instances[part.uuid].add(
                    part.memory_used_mib, part.memory_total_mib, _Listing(now, inside, epoch)
                )
        return news

    def was_full_for(self, process: Process) -> bool:
        """Whether a process that has just ended did so while its memory was full, or just after."""
        return self._instances.get(process.mig_uuid or "", self._whole).was_full_for(process)


class _FillWatch:
    """One GPU's or one instance's memory. Full from the first look is no news."""

    __slots__ = ("_before", "_full", "_full_at", "_is_recent", "_newer", "_older", "_server", "_subject")

    def __init__(self, subject: str) -> None:
        self._subject = subject
        self._full: bool | None = None
        self._full_at = -math.inf
        self._is_recent = False
        self._server: str | None = None  # the job that has filled it alone, as it always did
        self._before = self._newer = self._older = _Listing(-math.inf, ())

    def add(self, used_mib: float | None, total_mib: float | None, listing: _Listing) -> list[Filled]:
        now = listing.at
        # At long intervals the sample before is the nearest that there is to the moment of an end.
        self._is_recent = self._full_at == self._before.at > -math.inf or (
            0 <= now - self._full_at <= limits.FULL_RECENT_S
        )
        if used_mib is None or not total_mib:
            return []
        news = []
        if is_full(used_mib, total_mib):
            self._full_at, self._is_recent = now, True
            if not self._full:
                news = self._fill(used_mib, total_mib, listing)
            self._full = True
        elif self._full is None or used_mib < limits.FULL_SHARE_TO_STAY * total_mib:
            self._full = False
        if not 0 <= now - self._newer.at < limits.FULL_GROWTH_S:
            self._older, self._newer = self._newer if self._newer.at > -math.inf else listing, listing
        self._before = listing
        return news

    def was_full_for(self, process: Process) -> bool:
        return self._is_recent and job_key(process) != self._server

    def _fill(self, used_mib: float, total_mib: float, listing: _Listing) -> list[Filled]:
        split = memory_split(listing.processes, _EVERYONE)
        alone = bool(split.owners) and is_full(split.mib[0] + _SLACK * total_mib, total_mib)
        leap_mib = limits.FULL_LEAP_SHARE * total_mib
        grower, grown_mib, since = self._growth(split, leap_mib)
        is_starting = alone and grown_mib > leap_mib and split.owners[0].title.startswith(_PREALLOCATE)
        if self._full is None or is_starting:
            self._server = split.owners[0].key if alone else None
            return []
        self._server = None
        text = f"{self._subject} is {min(used_mib / total_mib, 1):.0%} full: "
        text += _holders(split, used_mib - split.listed_mib, leap_mib)
        if grower:
            span = format_time(max(round(min(listing.at - since, _age_s(grower, listing))), 1))
            text += f". {grower} grew by {format_reading(grown_mib, 'MiB')} in {span}"
        return [Filled(text, grower)]

    def _growth(self, split: MemorySplit, leap_mib: float) -> tuple[Owner | None, float, float]:
        """Who grew, by how many MiB, and since when.

        A leap since the sample before says more about who filled it than all of the last minute does.
        """
        lately, earlier = _gains(split, self._before), _gains(split, self._older)
        gains = lately if max(lately.values(), default=0) > leap_mib else earlier
        grower = max(gains, key=gains.__getitem__, default=None)
        if grower is None or gains[grower] <= 0:
            return None, 0, 0
        if gains is lately and earlier[grower] < lately[grower] + leap_mib:
            return grower, lately[grower], self._before.at
        return grower, earlier[grower], self._older.at


def _age_s(owner: Owner, listing: _Listing) -> float:
    """How long the job has lived, which bounds how long it has grown. Infinite where that is unknown."""
    starts = [
        process.start_time or -math.inf for process in listing.processes if job_key(process) == owner.key
    ]
    age_s = listing.at + listing.epoch - min(starts)
    return age_s if age_s >= 0 else math.inf


def _gains(split: MemorySplit, since: _Listing) -> dict[Owner, float]:
    then = memory_split(since.processes, _EVERYONE).by_key()
    return {owner: mib - then.get(owner.key, 0) for owner, mib in zip(split.owners, split.mib, strict=True)}


def _holders(split: MemorySplit, unexplained_mib: float, least_mib: float) -> str:
    parts = [
        f"{owner}{_pid(owner)} holds {format_reading(mib, 'MiB')}"
        for owner, mib in zip(split.owners[:_NAMED], split.mib, strict=False)
    ]
    if unexplained_mib > least_mib:
        parts.append(f"no listed process explains {format_reading(unexplained_mib, 'MiB')}")
    return ", ".join(parts)


def _pid(owner: Owner) -> str:
    return f" (PID {owner.pid})" if owner.pid < FIRST_GROUP_KEY else ""
