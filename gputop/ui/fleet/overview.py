"""The whole fleet at one moment. It is worked out in the thread that reads the source, so keys never wait."""

import functools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from gputop import states
from gputop.analysis.fleet import LastJobsByGpu, OddMember, last_jobs_after, odd_members
from gputop.formatting.jobs import allocation_text
from gputop.formatting.units import format_time
from gputop.model import Allocation, ErrorKind, Gpu, Process, Snapshot, changed
from gputop.ui.process_list import search_text

DOWN, STALE, LEFT_BEHIND, CONNECTING = "down", "stale", "left behind", "connecting"
PROBLEMS = (*states.PROBLEMS, DOWN, STALE, LEFT_BEHIND)  # in the order of their rows
_OVERDUE_INTERVALS, _OVERDUE_S = 3, 15  # later than a source takes to say so itself
_FORGET_S = 3600


class Row:
    """One node, with what sorting, totals and searching need. Nothing here is formatted."""

    def __init__(self, snapshot: Snapshot, arrived: float | None, only_user: str | None) -> None:
        self.snapshot, self.arrived, self._only_user = snapshot, arrived, only_user
        gpus = snapshot.gpus
        self.down_since: float | None = None
        self.words = [gpu.state for gpu in gpus]  # all that the header counts
        self.words += [LEFT_BEHIND for gpu in gpus if gpu.lock and gpu.lock.status == "left_behind"]
        self.absence = self._absence()
        if self.absence:
            self.words.append(self.absence)
        self.rank = next((n for n, word in enumerate(PROBLEMS) if word in self.words), len(PROBLEMS))
        self.watts = [gpu.power_w for gpu in gpus if gpu.power_w is not None]
        # For each GPU, a line a process.
        self._texts = [self._text(gpu) for gpu in gpus] or [
            f"{snapshot.host} {self.absence or ''}".casefold()
        ]
        self._all_text = "\n".join(self._texts)

    def processes(self, gpu: Gpu) -> Sequence[Process]:
        if self._only_user is None:
            return gpu.processes
        return [process for process in gpu.processes if process.user == self._only_user]

    def allocation(self, gpu: Gpu) -> Allocation | None:
        return gpu.allocation if gpu.allocation and self._only_user in (None, gpu.allocation.user) else None

    def matches(self, words: Sequence[str]) -> bool:
        return all(map(self._all_text.__contains__, words)) and _has_all(self._all_text, words)

    def matching_gpus(self, words: Sequence[str]) -> list[bool]:
        return [_has_all(text, words) for text in self._texts]

    def _absence(self) -> str | None:
        if self.arrived is None:
            return CONNECTING
        if self.snapshot.error and not self.snapshot.gpus:
            return STALE if self.snapshot.error_kind == ErrorKind.STALE else DOWN
        return None

    def _text(self, gpu: Gpu) -> str:
        start = f"{self.snapshot.host} {gpu.state} ".casefold()
        texts = [search_text(process) for process in self.processes(gpu)]
        if given := self.allocation(gpu):
            texts.append(allocation_text(given).casefold())
        return "\n".join([start + text for text in texts]) or start


def _has_all(text: str, words: Sequence[str]) -> bool:
    return any(all(map(line.__contains__, words)) for line in text.split("\n"))


@dataclass(frozen=True)
class FleetOverview:
    """All that the fleet's screen shows at one moment: its rows, and their totals."""

    rows: Sequence[Row] = ()  # problems first
    now: float = 0
    odd: dict[str, list[OddMember]] = field(default_factory=dict)  # by host
    counts: Counter[str] = field(default_factory=Counter)  # of states and PROBLEMS
    gpus: int = 0
    watts: float | None = None
    all_watts_known: bool = True
    longest_name: int = 0
    most_gpus: int = 0
    demo: bool = False

    def find(self, words: Sequence[str]) -> Sequence[Row]:
        """A job's dead member lists no process of it, yet is what a search for the job is after."""
        if not words:
            return self.rows
        odd = {m.host for members in self.odd.values() for m in members if _has_all(m.job.casefold(), words)}
        return [row for row in self.rows if row.matches(words) or row.snapshot.host in odd]


class OverviewBuilder:
    """The maker of overviews, from each host's latest snapshot. Times are our own monotonic seconds."""

    def __init__(self, expected: Iterable[str], only_user: str | None) -> None:
        self._only_user = only_user
        self._rows = {host: Row(Snapshot(host, 0), None, None) for host in expected}
        self._last_jobs: dict[str, LastJobsByGpu] = {}

    def add(self, batch: Iterable[Snapshot], now: float) -> FleetOverview:
        for snapshot in batch:
            self._last_jobs[snapshot.host] = last_jobs_after(self._last_jobs.get(snapshot.host, {}), snapshot)
            self._put(snapshot, now, now)
        self._retire(now)
        nodes = {host: row.snapshot for host, row in self._rows.items()}
        odd = defaultdict(list)
        for member in odd_members(nodes, self._last_jobs):
            odd[member.host].append(member)
        order = sorted(nodes, key=lambda host: (host not in odd, self._rows[host].rank, _natural(host)))
        rows = [self._rows[host] for host in order]
        sizes = [len(node.gpus) for node in nodes.values()]
        watts = [watt for row in rows for watt in row.watts]
        return FleetOverview(
            rows,
            now,
            dict(odd),
            Counter([word for row in rows for word in row.words]),
            gpus=sum(sizes),
            watts=sum(watts) if watts else None,
            all_watts_known=len(watts) == sum(sizes) and not any(row.absence for row in rows),
            longest_name=max(map(len, nodes), default=0),
            most_gpus=max(sizes, default=0),
            demo=any(node.demo for node in nodes.values()),
        )

    def _put(self, snapshot: Snapshot, arrived: float, now: float) -> None:
        before = self._rows.get(snapshot.host)
        row = self._rows[snapshot.host] = Row(snapshot, arrived, self._only_user)
        if row.absence:
            row.down_since = before.down_since if before and before.down_since is not None else now

    def _retire(self, now: float) -> None:
        """Old figures must not pass for fresh, even where the source says nothing more of their host."""
        for host, row in list(self._rows.items()):
            if row.arrived is None:
                continue
            patience = _OVERDUE_INTERVALS * (row.snapshot.interval_s or math.inf) + _OVERDUE_S
            if now - row.arrived > patience + _FORGET_S:
                del self._rows[host], self._last_jobs[host]
            elif now - row.arrived > patience and not row.absence:
                error = f"{STALE}: no figures for over {format_time(patience)}"
                stale = changed(row.snapshot, gpus=(), events=(), error=error, error_kind=ErrorKind.STALE)
                self._put(stale, row.arrived, now)


@functools.lru_cache(maxsize=2**14)
def _natural(host: str) -> str:
    """Sorts node9 before node10."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(12), host)
