"""Which processes are listed, in what order, and which of them are selected and tagged."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gputop.analysis.history import same_process
from gputop.formatting.text import short_command
from gputop.model import GROUP, Gpu, Process, gpu_key
from gputop.ui.lines import squeeze, text_width

_SCRIPT = re.compile(r"[ /]([^ /=]+\.(?:py|sh|jl))(?: |$)")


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


def place_of(entry: Entry) -> str:
    """`3`, or `3:1` on a MIG instance."""
    gpu, process = entry
    return str(gpu.index) + "".join(f":{part.index}" for part in gpu.mig if part.uuid == process.mig_uuid)


def name_of(process: Process) -> str:
    if process.command:
        return short_command(process.command)
    if process.kind == GROUP:
        return f"(all of {process.job or 'this user'})"
    return "(other PID namespace?)" if process.foreign else "(command unknown)"


@functools.lru_cache(maxsize=256)
def fitted_name(name: str, width: int) -> str:
    """Loses what comes before the script, and then its middle, so the script and its last flags show."""
    script = _SCRIPT.search(name)
    if script is None or text_width(name) <= width:
        return squeeze(name, width)
    rest = name[script.start(1) :]
    with_program = f"{name.partition(' ')[0]} …{rest}"
    return with_program if text_width(with_program) <= width else squeeze(rest, width)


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
        self.query = ""
        self.entries: list[Entry] = []  # those that pass the filters, in order
        self.total = 0
        self.cursor: int | None = None
        self.tagged: dict[int, Process] = {}  # by PID

    @property
    def selected(self) -> Entry | None:
        return None if self.cursor is None else self.entries[self.cursor]

    def update(
        self, gpus: Sequence[Gpu], only_gpu: Gpu | None, sort_key: Callable[[Entry], Any], descending: bool
    ) -> None:
        """The cursor stays on its process. If that has gone, nothing is selected."""
        selected, entries = self.selected, entries_of(gpus)
        self.total = len(entries)
        if self.tagged:
            self.tagged = {
                process.pid: process
                for _, process in entries
                if process.pid in self.tagged and same_process(process, self.tagged[process.pid])
            }
        if only_gpu:
            entries = [entry for entry in entries if entry.gpu is only_gpu]
        if self.only_user is not None:
            entries = [entry for entry in entries if entry.process.user == self.only_user]
        if self.query:
            entries = [entry for entry in entries if matches(entry.process, self.query)]
        self.entries = _sorted(entries, sort_key, descending)
        self.cursor = None
        if selected:
            pid = selected.process.pid
            rows = (
                n
                for n, entry in enumerate(self.entries)
                if entry.process.pid == pid and entry.is_same(selected)
            )
            self.cursor = next(rows, None)

    def toggle_tag(self) -> None:
        if (entry := self.selected) and not self.tagged.pop(entry.process.pid, None):
            self.tagged[entry.process.pid] = entry.process


def _sorted(entries: list[Entry], key: Callable[[Entry], Any], descending: bool) -> list[Entry]:
    try:
        return sorted(entries, key=key, reverse=descending)
    except TypeError:  # some are unknown, and go last either way
        known = [entry for entry in entries if key(entry) is not None]
        unknown = [entry for entry in entries if key(entry) is None]
        return sorted(known, key=key, reverse=descending) + unknown
