"""Which processes are listed, in what order, and which of them are selected and tagged."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gputop.analysis.history import same_process
from gputop.model import GROUP, Gpu, Process, gpu_key
from gputop.ui.widgets.search import Search


class Entry(NamedTuple):
    """A process on one GPU."""

    gpu: Gpu
    process: Process

    def is_same(self, other: "Entry") -> bool:
        return (
            same_process(self.process, other.process)
            and self.process.mig_uuid == other.process.mig_uuid
            and gpu_key(self.gpu) == gpu_key(other.gpu)
        )


class Order(NamedTuple):
    heading: str
    value: Callable[[Entry], Any]
    largest_first: bool


def _order(heading: str, path: str, largest_first: bool = True) -> Order:
    return Order(heading, operator.attrgetter(path), largest_first)


ORDERS = (
    _order("MiB", "process.memory_mib"),
    _order("PEAK", "process.memory_peak_mib"),
    _order("SM", "process.sm_percent"),
    _order("CPU", "process.cpu_percent"),
    _order("RAM MiB", "process.ram_mib"),
    Order("TIME", lambda entry: entry.process.start_time and -entry.process.start_time, True),
    _order("COMMAND", "process.command", False),
    _order("GPU", "gpu.index", False),
    _order("PID", "process.pid", False),
    _order("USER", "process.user", False),
    _order("JOB", "process.job", False),
)


def entries_of(gpus: Sequence[Gpu]) -> list[Entry]:
    new = tuple.__new__  # three times as fast as Entry(...), and there may be thousands
    return [new(Entry, (gpu, process)) for gpu in gpus for process in gpu.processes]


def search_text(process: Process) -> str:
    parts = (str(process.pid), process.user, process.job, process.container, process.command)
    return " ".join(filter(None, parts[process.kind == GROUP :])).casefold()  # a group has no real PID


def matches(process: Process, query: str) -> bool:
    """Every word of the query is in its PID, user, job, container or command."""
    text = search_text(process)
    return all(word in text for word in query.casefold().split())


class ProcessList:
    def __init__(self, only_user: str | None = None) -> None:
        self.only_user = only_user
        self.search = Search()
        self.order = ORDERS[0]
        self.reversed = False
        self.entries: list[Entry] = []  # those that pass the filters, in order
        self.total = 0
        self.cursor: int | None = None
        self.tagged: dict[int, Process] = {}  # by PID

    @property
    def selected(self) -> Entry | None:
        return None if self.cursor is None else self.entries[self.cursor]

    @property
    def descending(self) -> bool:
        return self.order.largest_first != self.reversed

    def update(self, gpus: Sequence[Gpu]) -> None:
        """The cursor stays on its process. If that has gone, nothing is selected."""
        selected, entries = self.selected, entries_of(gpus)
        self.total = len(entries)
        if self.tagged:
            self.tagged = {
                process.pid: process
                for _, process in entries
                if process.pid in self.tagged and same_process(process, self.tagged[process.pid])
            }
        if self.only_user is not None:
            entries = [entry for entry in entries if entry.process.user == self.only_user]
        if self.search.query:
            entries = [entry for entry in entries if matches(entry.process, self.search.query)]
        self.entries = self._sorted(entries)
        self.cursor = None
        if selected:
            pid = selected.process.pid
            rows = (
                n
                for n, entry in enumerate(self.entries)
                if entry.process.pid == pid and entry.is_same(selected)
            )
            self.cursor = next(rows, None)

    def _sorted(self, entries: list[Entry]) -> list[Entry]:
        value = self.order.value
        try:
            return sorted(entries, key=value, reverse=self.descending)
        except TypeError:  # some are unknown, and go last either way
            known = [entry for entry in entries if value(entry) is not None]
            unknown = [entry for entry in entries if value(entry) is None]
            return sorted(known, key=value, reverse=self.descending) + unknown

    def toggle_tag(self) -> None:
        if (entry := self.selected) and not self.tagged.pop(entry.process.pid, None):
            self.tagged[entry.process.pid] = entry.process
