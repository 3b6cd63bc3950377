"""Which processes are listed, in what order, and which of them are selected and tagged."""

import functools
import operator
import re
from collections.abc import Callable, Sequence
from typing import Any

from gputop.analysis.history import same_process
from gputop.analysis.jobs import Placement, job_key, process_name
from gputop.formatting.text import number_ranges
from gputop.model import GROUP, Gpu, Process, gpu_key
from gputop.output.process_text import unnamed
from gputop.ui.job_tree import TreeRow, top_rows, with_members
from gputop.ui.lines import squeeze_words, text_width

_SCRIPT = re.compile(r"[ /]([^ /=]+\.(?:py|sh|jl))(?: |$)")
_MODULE = re.compile(r"python[\d.]* -m (\S+)")
_PID = operator.attrgetter("pid")


def is_same(one: Placement, other: Placement) -> bool:
    """Whether two readings are of one process in one place."""
    return (
        same_process(one.process, other.process)
        and one.process.mig_uuid == other.process.mig_uuid
        and gpu_key(one.gpu) == gpu_key(other.gpu)
    )


def is_job(entry: Placement) -> bool:
    return isinstance(entry, TreeRow) and entry.is_job


def placements_of(entry: Placement) -> Sequence[Placement]:
    """All that a row stands for."""
    return entry.placements if isinstance(entry, TreeRow) else [entry]


def processes_of(entry: Placement) -> list[Process]:
    return list({one.process.pid: one.process for one in placements_of(entry)}.values())


def place_of(entry: Placement) -> str:
    """`3`, or `3:1` on a MIG instance. In the tree also `0-3`, or `2,0` for a process that is mostly on 2."""
    indices = list(dict.fromkeys(one.gpu.index for one in placements_of(entry)))
    if is_job(entry) or len(indices) > 2:
        return number_ranges(sorted(indices))
    if len(indices) == 2:
        return f"{indices[0]},{indices[1]}"
    gpu, process = entry
    return str(gpu.index) + "".join(f":{part.index}" for part in gpu.mig if part.uuid == process.mig_uuid)


def name_of(process: Process) -> str:
    return process_name(process) or unnamed(process)


@functools.lru_cache(maxsize=256)
def fitted_name(name: str, width: int) -> str:
    """Loses what comes before the script, and then its middle, so the script and its last flags show."""
    script = _SCRIPT.search(name) or _MODULE.match(name)
    if script is None or text_width(name) <= width:
        return squeeze_words(name, width)
    rest = name[script.start(1) :]
    with_program = f"{name.partition(' ')[0]} …{rest}"
    return with_program if text_width(with_program) <= width else squeeze_words(rest, width)


def entries_of(gpus: Sequence[Gpu]) -> list[Placement]:
    """By GPU and PID, so that rows which tie in a sort keep their places when the driver reorders them."""
    new = tuple.__new__  # three times as fast as Placement(...), and there may be thousands
    return [new(Placement, (gpu, process)) for gpu in gpus for process in sorted(gpu.processes, key=_PID)]


def search_text(process: Process) -> str:
    job = (process.job, process.slurm_id, process.job_name, process.container)
    parts = (str(process.pid), process.user, *job, process.label, process.command)
    return " ".join(filter(None, parts[process.kind == GROUP :])).casefold()  # a group has no real PID


def matches(process: Process, query: str) -> bool:
    """Every word of the query is in its PID, user, job, container, label or command."""
    text = search_text(process)
    return all(word in text for word in query.casefold().split())


class ProcessList:
    """The rows of the process table: a process on a GPU each, or with `tree` the jobs and their processes."""

    def __init__(self, only_user: str | None = None) -> None:
        self.only_user = only_user
        self.query = ""
        self.tree = False
        self.folded: frozenset[str] = frozenset()  # the keys of jobs
        self.entries: Sequence[Placement] = []  # those that pass the filters, in order
        self.total = self.matching = self.jobs = 0
        self.cursor: int | None = None
        self.tagged: dict[int, Process] = {}  # by PID

    @property
    def selected(self) -> Placement | None:
        return None if self.cursor is None else self.entries[self.cursor]

    def update(
        self,
        gpus: Sequence[Gpu],
        only_gpu: Gpu | None,
        sort_key: Callable[[Placement], Any],
        descending: bool,
    ) -> None:
        """The cursor stays on its process or job. If that has gone, nothing is selected."""
        selected = self.selected
        entries = everyone = entries_of(gpus)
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
        self.total, self.matching = len(everyone), len(entries)
        if self.tree:
            if entries is not everyone:  # a job is shown whole, or its totals would not be its own
                keys = {job_key(process) for _, process in entries}
                entries = [entry for entry in everyone if job_key(entry.process) in keys]
            tops = _sorted(top_rows(entries, self.folded), sort_key, descending)
            self.entries, self.jobs = list(with_members(tops, self.folded)), len(tops)
        else:
            self.entries = _sorted(entries, sort_key, descending)
        self.cursor = selected and self._row_of(selected)

    def _row_of(self, selected: Placement) -> int | None:
        if self.tree and isinstance(selected, TreeRow) and selected.is_job:
            key = selected.job.key
            return next((n for n, entry in enumerate(self.entries) if job_key(entry.process) == key), None)
        pid = selected.process.pid
        for row, entry in enumerate(self.entries):
            if entry.process.pid != pid or is_job(entry):
                continue
            if same_process(entry.process, selected.process) if self.tree else is_same(entry, selected):
                return row
        return None

    def toggle_fold(self) -> bool:
        """Folds or unfolds the selected row. False if that is not a job's."""
        entry = self.selected
        if not (isinstance(entry, TreeRow) and entry.is_job):
            return False
        self.folded ^= {entry.job.key}
        return True

    def toggle_tag(self) -> None:
        chosen = {process.pid: process for process in processes_of(self.selected)} if self.selected else {}
        if chosen.keys() <= self.tagged.keys():
            self.tagged = {pid: process for pid, process in self.tagged.items() if pid not in chosen}
        else:
            self.tagged |= chosen


def _sorted(entries: list[Placement], key: Callable[[Placement], Any], descending: bool) -> list[Placement]:
    try:
        return sorted(entries, key=key, reverse=descending)
    except TypeError:  # some are unknown, and go last either way
        known = [entry for entry in entries if key(entry) is not None]
        unknown = [entry for entry in entries if key(entry) is None]
        return sorted(known, key=key, reverse=descending) + unknown
