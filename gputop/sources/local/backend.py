"""What a GPU vendor must provide: a `Backend` that finds GPUs, and a `Device` for each.

Threads, deadlines, numbering, memory peaks and process names are handled above this, for every vendor.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from gputop.model import ErrorKind, Gpu, quantities
from gputop.vendors import AUTO

ProcessKey = tuple[int, str | None]  # PID, and the UUID of its MIG instance
_ALLOWS = {name: quantity.allows for name, quantity in quantities(Gpu).items()}


class ListedProcess(NamedTuple):
    """What a driver says about one process."""

    kind: str
    memory_mib: float | None


Listing = dict[ProcessKey, ListedProcess]


class DeviceReading(NamedTuple):
    """One GPU at one moment."""

    values: dict[str, Any]  # fields of Gpu; those that are unknown are left out
    listing: Listing
    sm_shares: dict[int, int | None] | None = None  # by PID, without the idle ones; None if unknown


class ReadOptions(NamedTuple):
    """Which of the optional readings are wanted."""

    identity_only: bool = False  # `read` gives only the MIG instances, and nothing runs in the background
    gpm: bool = True  # activity from the performance counters
    energy: bool = True  # the energy counter
    fresh_shares: bool = False  # the processes' SM shares in every reading, and not every few seconds
    wake: bool = True  # read a sleeping GPU even though that wakes it, and never leave an idle one alone
    vendor: str = AUTO  # one of `vendors.CHOICES`


class DeviceFailure(Exception):
    """The whole GPU cannot be read. The message says why, and becomes `Gpu.error`."""

    def __init__(self, message: str, kind: str = ErrorKind.UNREADABLE) -> None:
        super().__init__(message)
        self.kind = kind


class Device(ABC):
    """One GPU. Unless noted, methods run on its own thread, may block, and may raise DeviceFailure."""

    vendor: str

    @abstractmethod
    def identify(self) -> dict[str, Any]:
        """The fields of Gpu that never change. It comes before each `read`, and opens the GPU if need be."""

    @abstractmethod
    def read(self, now: float) -> DeviceReading:
        """Its figures and processes. `now` is monotonic."""

    @abstractmethod
    def list_processes(self, now: float, used_mib: float | None) -> DeviceReading:
        """Only its processes and `memory_used_mib`, given what `memory_used` has just said."""

    @abstractmethod
    def memory_used(self) -> float | None:
        """MiB in use. It is asked many times a second, and from a second thread too."""

    def close(self) -> None:  # noqa: B027
        """Frees what `identify` opened, after a failure or at the end."""

    def progress_at(self) -> float:
        """When a call last returned, so that a slow reading is not taken for a hang. Never blocks."""
        return -math.inf

    def take_xids(self) -> tuple[int, ...]:
        """The driver's error codes since the last time, even if the GPU hangs. Never blocks."""
        return ()


class Backend(ABC):
    """One vendor's GPUs. Its constructor raises NoGpuError, and never waits for a driver without a limit."""

    devices: Sequence[Device]  # in the vendor's own order; it may grow, but a GPU that goes keeps its place
    device_files: tuple[str, ...]  # how the paths begin that a user of these GPUs holds open
    versions: dict[str, str]  # fields of Snapshot
    first_index = 0  # more where GPUs that are not shown come before its own

    def before_sample(self) -> None:  # noqa: B027
        """Starts work that is shared by all its GPUs. It may wait for that only briefly."""


def possible(figures: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """The figures that a Gpu can really have."""
    return {
        name: value
        for name, value in figures
        if value is not None and (name not in _ALLOWS or _ALLOWS[name](value))
    }


def larger(one: float | None, other: float | None) -> float | None:
    """The larger of two figures, of which either may be unknown."""
    return other if one is None or (other is not None and other > one) else one
