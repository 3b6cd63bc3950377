"""A report's events, with the problems among them grouped by kind and by GPU, worst first."""

import operator
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from gputop import states
from gputop.analysis.alerts import ProblemWatch
from gputop.analysis.holders import is_holder, slurm_id
from gputop.model import Event, Snapshot, is_gap, state_age_s

MOST_OF_A_KIND = 100  # events that are listed one by one, so that no kind crowds out another
MOST_ROUTINE = 500
_MOST_KINDS = 100  # each Xid is a kind
_MOST_PLACES = 4096
_MOST_HOLDERS = 3
HOST_DOWN, XID, MEMORY_FULL, LOCK_NOT_HELD, LOCKS = (
    "host down",
    "Xid",
    "memory full",
    "lock not held",
    "locks",
)
ENDED_WHILE_FULL = "ended while full"
_WORST_FIRST = (HOST_DOWN, *states.PROBLEMS, XID, MEMORY_FULL, ENDED_WHILE_FULL, LOCK_NOT_HELD, LOCKS)


class Mark(NamedTuple):
    """An event, on the report's time axis."""

    at: float
    host: str
    event: Event
    grave: bool
    holders: str = ""  # of the GPU, for a problem: `ana (job 41), bo`


@dataclass
class Repeats:
    """The times that one kind of problem came up on one GPU or host."""

    first: Mark
    last_at: float
    times: int = 0


@dataclass
class ProblemGroup:
    """One kind of problem."""

    name: str
    times: int = 0
    places: dict[tuple[str, int | None], Repeats] = field(default_factory=dict)


class EventLog:
    """A report's events and groups of problems, in bounded memory."""

    def __init__(self) -> None:
        self.total = 0
        self._watches: dict[str, ProblemWatch] = {}
        self._groups: dict[tuple[str, str], ProblemGroup] = {}
        self._marks: list[Mark] = []
        self._routine = 0
        self._down: dict[str, Snapshot] = {}  # the latest snapshot of each host that is down
        self.down_s: defaultdict[str, float] = defaultdict(float)

    def add(self, snapshot: Snapshot, now: float, start: float) -> None:
        if self._down or snapshot.error is not None:
            self._time_outage(snapshot)
        watch = self._watches.get(snapshot.host) or self._watches.setdefault(snapshot.host, ProblemWatch())
        entered = list(watch.add(snapshot))
        for event in entered:
            gpu = next(gpu for gpu in snapshot.gpus if gpu.index == event.gpu_index)
            at = now if event in snapshot.events else max(start, now - state_age_s(gpu, snapshot))
            self._add(Mark(at, snapshot.host, event, True, _holders(event, snapshot)), gpu.state)
        for event in snapshot.events:
            if event not in entered:
                name = _problem_name(event, snapshot)
                grave = name not in (None, LOCKS)
                self._add(
                    Mark(now, snapshot.host, event, grave, _holders(event, snapshot) if grave else ""), name
                )

    def marks(self) -> list[Mark]:
        return sorted(self._marks, key=operator.attrgetter("at"))

    def groups(self) -> list[ProblemGroup]:
        return sorted(self._groups.values(), key=lambda group: _WORST_FIRST.index(group.name))

    def _time_outage(self, snapshot: Snapshot) -> None:
        before = self._down.pop(snapshot.host, None)
        if before and not is_gap(before, snapshot):
            self.down_s[snapshot.host] += snapshot.monotonic_s - before.monotonic_s
        if snapshot.error is not None:
            self._down[snapshot.host] = snapshot

    def _add(self, mark: Mark, name: str | None) -> None:
        self.total += 1
        if name is None:
            self._routine += 1
            is_listed = self._routine <= MOST_ROUTINE
        else:
            is_listed = self._count(mark, name)
        if is_listed:
            self._marks.append(mark)

    def _count(self, mark: Mark, name: str) -> bool:
        """Adds a problem to its group, and says whether to list it too."""
        detail = mark.event.text if name == XID else ""
        key = (name, detail if len(self._groups) < _MOST_KINDS or (name, detail) in self._groups else "")
        group = self._groups.setdefault(key, ProblemGroup(name))
        group.times += 1
        place = (mark.host, mark.event.gpu_index)
        is_new = place not in group.places and len(group.places) < _MOST_PLACES
        if is_new:
            group.places[place] = Repeats(mark, mark.at)
        if repeats := group.places.get(place):
            repeats.times, repeats.last_at = repeats.times + 1, mark.at
        return group.times <= MOST_OF_A_KIND or (is_new and len(group.places) <= MOST_OF_A_KIND)


def _holders(event: Event, snapshot: Snapshot) -> str:
    if event.kind in ("memory_full", "process_end"):  # its text names them
        return ""
    processes = (p for gpu in snapshot.gpus if gpu.index == event.gpu_index for p in gpu.processes)
    jobs = dict.fromkeys((p.user, slurm_id(p)) for p in processes if p.user and is_holder(p))
    names = [f"{user} (job {job})" if job else str(user) for user, job in jobs]
    return ", ".join(names[:_MOST_HOLDERS]) + (" and others" if len(names) > _MOST_HOLDERS else "")


def _problem_name(event: Event, snapshot: Snapshot) -> str | None:
    if event.while_full:
        return ENDED_WHILE_FULL
    if event.kind == "host":
        return None if snapshot.error is None else HOST_DOWN
    if event.kind == "lock":
        locks = (gpu.lock for gpu in snapshot.gpus if gpu.index == event.gpu_index)
        return LOCK_NOT_HELD if any(lock and lock.problem for lock in locks) else LOCKS
    return {"xid": XID, "memory_full": MEMORY_FULL}.get(event.kind)
