"""Where snapshots come from: this host, the demo, other hosts, other tools' logs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from gputop.model import Gpu, Process, Snapshot

if TYPE_CHECKING:
    from gputop.analysis.account import Account
    from gputop.control.client.interface import Control

_Source = TypeVar("_Source", bound="Source")

SLURM_WAIT_S = 1.5  # how long a first snapshot waits for Slurm's controller
SLURM_LONG_WAIT_S = 5  # and one from which a GPU is taken or changed


class Source(ABC):
    """A stream of snapshots, for one reader. Several hosts' snapshots may be interleaved."""

    @abstractmethod
    def __iter__(self) -> Iterator[Snapshot]:
        """Waits for each snapshot, and ends after `close`. Raises GputopError if it cannot start."""

    @abstractmethod
    def close(self) -> None:
        """May be called from any thread, and twice. Never waits for a driver or a host."""

    def __enter__(self: _Source) -> _Source:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@dataclass(frozen=True)
class ProcessDetails:
    """What is too dear to read for every process. None is unknown."""

    command: str | None = None  # in full
    directory: str | None = None
    parents: tuple[tuple[int, str], ...] = ()  # PID and name, nearest first
    children: int | None = None
    tree_cpu_percent: float | None = None  # itself and all its descendants
    tree_ram_mib: float | None = None
    variables: tuple[tuple[str, str], ...] | None = None  # CUDA and rank variables only


class HostSource(Source):
    """One host whose GPUs we can lock, and whose processes we can look into and signal."""

    @abstractmethod
    def viewer(self) -> str:
        """May block. The name of the user who is watching."""

    @abstractmethod
    def control(self, on_lost: Callable[[str], None] | None = None) -> "Control":
        """A controller for these GPUs. `on_lost` hears, on any thread, that it died holding something."""

    @abstractmethod
    def sample(self) -> Snapshot:
        """A fresh snapshot, outside the stream."""

    @abstractmethod
    def prefer(self, pids: Collection[int]) -> None:
        """These processes are on screen, so read their CPU and RAM first. Returns at once."""

    @abstractmethod
    def details(self, process: Process) -> ProcessDetails:
        """May block. Raises GputopError if the process has ended or cannot be looked into."""

    @abstractmethod
    def signal(self, process: Process, number: int) -> None:
        """May block. Signals that very process, never a later one with its PID, or raises GputopError."""

    def real_gpus(self) -> list[Gpu]:
        """May block. The host's GPUs, also those that the source leaves out. A simulation has none."""
        return []

    def simulated_account(self, pid: int, gpus: Sequence[Gpu]) -> "Account | None":
        """What a look inside a job finds, if the processes are not real. Real ones take an `Inspection`."""
        return None


class FleetSource(Source):
    """Several hosts. One that is down delays no other."""

    # What is wrong with the source as a whole, such as a server's error or warning. It is set before the
    # batch that it belongs to is yielded, and that batch may be empty.
    problem: str | None = None
    expected_hosts: tuple[str, ...] = ()  # those that are known before they report
    keeps_past = False  # whether `past` has anything to give

    @abstractmethod
    def rounds(self) -> Iterator[list[Snapshot]]:
        """The same stream, in batches: all that has arrived since the batch before."""

    @abstractmethod
    def all_reported(self) -> bool:
        """Whether every host has been in the stream at least once, with figures or with an error."""

    def past(self, host: str, seconds: float) -> list[Snapshot]:
        """May block. A host's recent snapshots, oldest first, where the source keeps them."""
        return []

    def __iter__(self) -> Iterator[Snapshot]:
        for batch in self.rounds():
            yield from batch
