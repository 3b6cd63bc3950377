"""A process with its ancestors, as read from /proc."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

from gputop.formatting.text import MAX_LENGTH, clean
from gputop.sources.local.proc import procfs
from gputop.sources.local.proc.programs import Program, Role, recognise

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
    adopted: bool = False  # its parent did not start it, or is init, which is no part of what it starts
    group_leader: "ProcessNode | None" = None  # read only for one that is adopted

    @property
    def starter(self) -> "ProcessNode | None":
        """What started it. A script's orphan stays in the script's process group; a typed one has its own."""
        return self.group_leader if self.adopted else self.parent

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
        parent = self._elder(stat.parent, stat, generation)
        adopted = parent is not None and _is_adopted(pid, stat, parent)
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
            adopted,
            self._elder(stat.group, stat, generation) if adopted and stat.group != pid else None,
        )

    def _elder(self, pid: int, of: procfs.Stat, generation: int) -> ProcessNode | None:
        """None also if it has ended, and its PID was given to a younger process."""
        node = self.get(pid, generation + 1) if pid else None
        return node if node and node.stat.start_time <= of.start_time else None


def _is_adopted(pid: int, stat: procfs.Stat, parent: ProcessNode) -> bool:
    """An orphan goes to a container's first process, whatever that is. A child is in its parent's session."""
    if stat.session != pid:
        return stat.session != parent.stat.session
    # It began a session of its own, as both a daemon and a rank of torchrun do.
    is_init = parent.pid == 1 and parent.program.role is Role.PLAIN and not parent.program.python
    return is_init or parent.stat.name == b"systemd"


def _arguments(line: bytes) -> list[str]:
    """A process that has set its title has one argument, with spaces between its words."""
    text = line[:_LONGEST_ARGUMENTS].decode(errors="replace")
    return text.split("\0") if "\0" in text else text.split()


def _is_overwritten(block: bytes) -> bool:
    """Whether an environment ends in padding, as setproctitle leaves it, and not in a variable."""
    return bool(block) and b"=" not in block.removesuffix(b"\0").rpartition(b"\0")[2]
