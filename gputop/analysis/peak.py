"""Who else held a GPU's memory at its peak, while a command was measured."""

from collections.abc import Callable
from dataclasses import dataclass

from gputop.analysis import thresholds as limits
from gputop.analysis.memory_full import at_the_spike, is_full, most_used_mib
from gputop.analysis.owners import memory_split
from gputop.formatting.secrets import mask
from gputop.model import Gpu, Process


@dataclass(frozen=True)
class JobAtPeak:
    """Another job, and what it held when the GPU's memory was at its peak."""

    pid: int  # of one of its processes
    user: str | None
    name: str
    memory_mib: float


class PeakWatch:
    """Follows one GPU's analysed samples. `owns` tells the command's processes from the others."""

    def __init__(self, owns: Callable[[Process], bool]) -> None:
        self.ended_while_full: bool | None = None  # None until the command has been on this GPU
        self._owns = owns
        self._peak_mib = -1.0
        self._others: list[Process] = []
        self._before: tuple[Process, ...] = ()
        self._full_at: float | None = None
        self._was_there = False

    def add(self, gpu: Gpu, now: float) -> None:
        used = most_used_mib(gpu)
        if used is not None and used > self._peak_mib:
            self._peak_mib = used
            self._others = [process for process in at_the_spike(gpu, self._before) if not self._owns(process)]
        if is_full(used, gpu.memory_total_mib):
            self._full_at = now
        is_there = any(map(self._owns, gpu.processes))
        if is_there or self._was_there:  # the sample that first lacks it covers its last moments
            self.ended_while_full = self._full_at is not None and now - self._full_at <= limits.FULL_RECENT_S
        self._before, self._was_there = gpu.processes, is_there

    def others(self) -> tuple[JobAtPeak, ...]:
        split = memory_split(self._others)
        return tuple(
            JobAtPeak(owner.pid, owner.user, mask(owner.title), mib)
            for owner, mib in zip(split.owners, split.mib, strict=True)
        )
