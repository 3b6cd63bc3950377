"""A GPU's memory by owner, now and in the past. An owner is a job."""

import bisect
import itertools
import operator
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gputop.analysis import thresholds as limits
from gputop.analysis.jobs import job_key, title
from gputop.model import Gpu, Process

MOST_OWNERS = 5  # that have a band of their own on one GPU
_MOST_KEPT = 8
_THINNING = ((300, 2), (900, 10), (3600, 30), (24 * 3600 + 600, 600))  # up to this age, seconds in a bucket
_AT, _LISTED = operator.attrgetter("at"), operator.attrgetter("listed_mib")
_USUAL_INTERVAL_S = 1.0
_MOST_CHANGES = 1200


class Owner(NamedTuple):
    """A job, as a legend or a sentence names it."""

    key: str
    user: str | None
    title: str
    pid: int  # of one of its processes

    def __str__(self) -> str:
        return f"{self.user}'s {self.title}" if self.user else self.title


class MemorySplit(NamedTuple):
    """What one GPU's processes hold at one moment. Only the largest owners are named."""

    owners: tuple[Owner, ...] = ()
    mib: tuple[float, ...] = ()
    listed_mib: float = 0.0  # of all owners, named or not

    def by_key(self) -> dict[str, float]:
        return {owner.key: mib for owner, mib in zip(self.owners, self.mib, strict=True)}


_NOBODY = MemorySplit()


class SplitChange(NamedTuple):
    """A split, and the time from which it held."""

    at: float
    split: MemorySplit


def memory_split(processes: Iterable[Process], most: int = _MOST_KEPT) -> MemorySplit:
    """The memory that each job holds.

    A process whose memory is unknown holds none of it here, so that its part stays unexplained.
    """
    held: dict[str, float] = {}
    first: dict[str, Process] = {}
    for process in processes:
        if mib := process.memory_mib:
            key = job_key(process)
            if key in held:
                held[key] += mib
            else:
                held[key], first[key] = mib, process
    keys = sorted(held, key=held.__getitem__, reverse=True)[:most]
    owners = tuple([Owner(key, first[key].user, title(first[key]), first[key].pid) for key in keys])
    return MemorySplit(owners, tuple([held[key] for key in keys]), sum(held.values()))


def banded_owners(gpu: Gpu, split: MemorySplit) -> list[Owner]:
    """The owners that are large enough for a band of their own, largest first."""
    least = limits.OWNER_SHARE * (gpu.memory_total_mib or split.listed_mib)
    return [owner for owner, mib in zip(split.owners[:MOST_OWNERS], split.mib, strict=False) if mib >= least]


def bands(split: MemorySplit, keys: Sequence[str], used_mib: float) -> list[float]:
    """The MiB of each of these owners, then of all the others, then what no process explains.

    They add up to `used_mib`. The list and the total are read at different moments, so the list is scaled
    down where it has more.
    """
    held = split.by_key()
    named = [held.get(key, 0.0) for key in keys]
    parts = [*named, max(split.listed_mib - sum(named), 0.0)]
    if split.listed_mib > used_mib:
        return [*(part * used_mib / split.listed_mib for part in parts), 0.0]
    return [*parts, used_mib - split.listed_mib]


def unexplained_mib(gpu: Gpu) -> float | None:
    """The memory in use that no listed process accounts for."""
    if gpu.memory_used_mib is None:
        return None
    return max(gpu.memory_used_mib - sum(process.memory_mib or 0 for process in gpu.processes), 0.0)


class SplitTrack:
    """The changes of one GPU's split. Older ones are thinned, so that a day takes bounded memory."""

    def __init__(self) -> None:
        self.changes: list[SplitChange] = []

    def __deepcopy__(self, _: object) -> "SplitTrack":
        twin = SplitTrack()
        twin.changes = self.changes.copy()  # each change is immutable
        return twin

    def add(self, now: float, split: MemorySplit) -> None:
        if self.changes:
            last = self.changes[-1].split
            if split == last:
                return
            if split.owners == last.owners:  # so that they share the names
                split = split._replace(owners=last.owners)
        self.changes.append(SplitChange(now, split))
        if len(self.changes) > _MOST_CHANGES:
            self._thin(now)

    def _thin(self, now: float) -> None:
        rest, kept = self.changes, list[SplitChange]()
        for age_s, bucket_s in _THINNING:
            cut = bisect.bisect_left(rest, now - age_s, key=_AT)
            rest, kept = rest[:cut], fullest_of_runs(rest[cut:], bucket_s) + kept
        self.changes = rest[-1:] + kept


def fullest_of_runs(changes: Sequence[SplitChange], bucket_s: float) -> list[SplitChange]:
    """For each `bucket_s` seconds the fullest split, and the one that held on afterwards."""
    kept = []
    for _, bucket in itertools.groupby(changes, lambda change: change.at // bucket_s):
        run = list(bucket)
        peak = max(reversed(run), key=lambda change: change.split.listed_mib)
        kept += [peak] if peak is run[-1] else [peak, run[-1]]
    return kept


def split_columns(
    changes: Sequence[SplitChange], columns: Iterable[tuple[float, float]]
) -> list[MemorySplit]:
    """The fullest split from each start up to each end, as the chart of memory in use keeps peaks."""
    splits = []
    for start, end in columns:
        first, stop = (bisect.bisect_left(changes, edge, key=_AT) for edge in (start, end))
        # The one from before counts unless it was replaced by the column's first sample.
        if first and (first == stop or changes[first].at - start >= _USUAL_INTERVAL_S):
            first -= 1
        splits.append(max((change.split for change in changes[first:stop]), key=_LISTED, default=_NOBODY))
    return splits
