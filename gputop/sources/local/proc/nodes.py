"""A process with its ancestors, as read from /proc."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

from gputop.formatting.text import MAX_LENGTH, clean
from gputop.sources.local.proc import procfs
from gputop.sources.local.proc.programs import Program, recognise

_FRESH_S = 2.0  # siblings that start together share one reading of their ancestors
_MOST_GENERATIONS = 64
_LONGEST_ARGUMENTS = 4 * MAX_LENGTH


@dataclass
class ProcessNode:
    """One process at one moment. Its `parent` is None at the top, and where we may not look."""

    pid: int
    stat: procfs.Stat
    uid: int | None
    command: str | None
    program: Program
    cgroups: bytes
    environment: dict[bytes, bytes] | None  # None if we may not read it
    renamed: bool  # it wrote a title over its environment, so that is its nearest ancestor's
    parent: "ProcessNode | None"

    def lineage(self) -> Iterator["ProcessNode"]:
        """Itself, and then its ancestors."""
        node: ProcessNode | None = self
        while node:
            yield node
            node = node.parent

    def variable(self, name: str) -> str | None:
        value = (self.environment or {}).get(name.encode())
        return clean(value) if value else None


class ProcessNodes:
    """Reads processes, and remembers their ancestors for a moment. Any call may block."""

    def __init__(self) -> None:
        self._recent: dict[int, ProcessNode] = {}
        self._since = time.monotonic()

    def get(self, pid: int, generation: int = 0) -> ProcessNode | None:
        """None if there is no such process, or it is hidden."""
        stat = procfs.stat(pid) if generation < _MOST_GENERATIONS else None
        if stat is None:
            return None
        node = self._recent.get(pid)
        if node is None or (node.stat.start_time, node.stat.name) != (stat.start_time, stat.name):
            _, uid = procfs.leader_and_uid(pid) or (pid, None)
            node = self._recent[pid] = self.read(pid, stat, uid, generation)
        return node

    def read(self, pid: int, stat: procfs.Stat, uid: int | None, generation: int = 0) -> ProcessNode:
        """Reads this process afresh."""
        if time.monotonic() - self._since > _FRESH_S:
            self._recent, self._since = {}, time.monotonic()
        line = (procfs.read(pid, "cmdline") or b"").rstrip(b"\0 ")
        block = procfs.read(pid, "environ")
        parent = self.get(stat.parent, generation + 1) if stat.parent else None
        if parent and parent.stat.start_time > stat.start_time:  # it ended, and its PID was given to another
            parent = None
        renamed = block is not None and _is_overwritten(block)
        if renamed:
            environment = parent.environment if parent else None
        else:
            environment = None if block is None else procfs.parse_environment(block)
        return ProcessNode(
            pid,
            stat,
            uid,
            clean(line.replace(b"\0", b" ")) or None,
            recognise(_arguments(line), clean(stat.name)),
            procfs.read(pid, "cgroup") or b"",
            environment,
            renamed,
            parent,
        )


def _arguments(line: bytes) -> list[str]:
    """A process that has set its title has one argument, with spaces between its words."""
    text = line[:_LONGEST_ARGUMENTS].decode(errors="replace")
    return text.split("\0") if "\0" in text else text.split()


def _is_overwritten(block: bytes) -> bool:
    """Whether an environment ends in padding, as setproctitle leaves it, and not in a variable."""
    return bool(block) and b"=" not in block.removesuffix(b"\0").rpartition(b"\0")[2]
