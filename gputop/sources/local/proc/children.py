"""The descendants of a process: how much CPU they use, and how many are data loaders."""

import math
import time
from collections.abc import Container, Iterator

from gputop.sources.local.proc import procfs
from gputop.sources.local.proc.programs import LOADER_NAME

_SCAN_EVERY_S = 3.0
_MOST_DESCENDANTS = 512
_LOADER = LOADER_NAME.encode()


class ProcessTree:
    """Whose child each process is. Not every kernel lists children, so it reads each new process's parent.

    The processes in `on_gpus` have rows of their own, and so are nobody's descendants here.
    """

    def __init__(self, on_gpus: Container[int] = ()) -> None:
        self.on_gpus = on_gpus
        self._parents: dict[int, int] = {}
        self._children: dict[int, list[int]] = {}
        self._scanned_at, self._latest_pid = -math.inf, b"none yet"

    def children(self, pid: int) -> list[int]:
        """They may be a few seconds out of date."""
        if time.monotonic() - self._scanned_at > _SCAN_EVERY_S:
            self._scanned_at = time.monotonic()
            before, self._latest_pid = self._latest_pid, procfs.latest_pid()
            if before != self._latest_pid or not before:
                self._scan()
        return self._children.get(pid, [])

    def descendants(self, pid: int) -> Iterator[tuple[int, procfs.Stat]]:
        parents = [pid]
        for parent in parents:
            for child in self.children(parent):
                stat = None if child in self.on_gpus else procfs.stat(child)
                if stat and stat.parent == parent:
                    parents.append(child)
                    yield child, stat

    def _scan(self) -> None:
        known, parents = self._parents, {}
        children: dict[int, list[int]] = {}
        for pid in procfs.pids():
            parent = known.get(pid)
            if parent is None:
                parent = stat.parent if (stat := procfs.stat(pid)) else 0
            parents[pid] = parent
            children.setdefault(parent, []).append(pid)
        self._parents, self._children = parents, children


class TreeMeter:
    """Measures the descendants of one process, from one look to the next."""

    __slots__ = ("_on_gpus", "_reaped_s", "_used_s", "count")

    def __init__(self, stat: procfs.Stat | None = None) -> None:
        self.count = 0
        self._reaped_s = stat.reaped_cpu_s if stat else 0.0
        self._used_s: dict[int, float] = {}
        self._on_gpus: frozenset[int] = frozenset()

    def measure(
        self, pid: int, stat: procfs.Stat, tree: ProcessTree, span_s: float
    ) -> tuple[float | None, int | None]:
        """The CPU seconds that they used in the last `span_s`, and the number of loaders."""
        began = time.time() - procfs.clock_jump_s() - span_s if tree.children(pid) else 0
        before, used, loaders, known = self._used_s, {}, 0, True
        for child, one in tree.descendants(pid):
            used[child] = one.cpu_s + one.reaped_cpu_s
            loaders += one.name == _LOADER and not one.ended
            # Start times are up to a second early. What an older child had used by then is not known.
            known = known and (child in before or not used[child] or one.start_time > began - 1)
            if len(used) > _MOST_DESCENDANTS:
                return None, None
        # The time of a child that ends passes to its parent, so the sum never falls.
        seconds = sum(used.values()) - sum(before.values()) + stat.reaped_cpu_s - self._reaped_s
        on_gpus = frozenset(child for child in tree.children(pid) if child in tree.on_gpus)
        if (on_gpus or self._on_gpus) and stat.reaped_cpu_s != self._reaped_s:
            known = False  # some of that may be the whole life of a child that had its own row
        self.count, self._used_s, self._reaped_s, self._on_gpus = len(used), used, stat.reaped_cpu_s, on_gpus
        return max(seconds, 0) if known and seconds > -0.001 else None, loaders
