"""How long one job has been stalled, over all of its GPUs."""

from collections.abc import Callable

from gputop.analysis.activity import WORKING
from gputop.analysis.thresholds import IDLE_UTILIZATION
from gputop.model import Gpu, Process, Snapshot, is_gap, state_age_s

_AT_REST = ("stalled", "parked", "free")


class JobStall:
    """A job is stalled while one of its GPUs is and none is working: stuck ranks show 100% or 0%.

    `stalled` has the GPUs that show it, and `seconds` how long that has held.
    """

    def __init__(self, owns: Callable[[Process], bool]) -> None:
        self.stalled: list[Gpu] = []
        self.seconds = 0.0
        self.has_seen_the_job = False
        self._owns = owns
        self._last: Snapshot | None = None
        self._since: float | None = None
        self._company: set[tuple[int, int]] = set()
        self._company_since = 0.0

    def add(self, snapshot: Snapshot) -> None:
        now = snapshot.monotonic_s
        gpus = [gpu for gpu in snapshot.gpus if any(map(self._owns, gpu.processes))]
        self.has_seen_the_job |= bool(gpus)
        company = {(gpu.index, process.pid) for gpu in gpus for process in gpu.processes}
        if company != self._company:
            self._company, self._company_since = company, now
        stalled = [] if any(map(self._works, gpus)) else list(filter(self._stalls, gpus))
        if not stalled or (self._last and is_gap(self._last, snapshot)):
            self._since = None
        elif self._since is None:
            # A state is named some seconds after it began, but before that it may have been another job's.
            held_s = min(state_age_s(gpu, snapshot) for gpu in gpus if gpu.state in _AT_REST)
            self._since = max(now - held_s, self._company_since)
        self._last = snapshot
        self.stalled, self.seconds = stalled, 0.0 if self._since is None else now - self._since

    def _works(self, gpu: Gpu) -> bool:
        """In doubt it does, since the price of a mistake is the job."""
        if gpu.state in _AT_REST or (gpu.state not in WORKING and _is_idle(gpu.utilization)):
            return False
        shared = not all(map(self._owns, gpu.processes))
        return not (shared and self._others_work_alone(gpu))

    def _others_work_alone(self, gpu: Gpu) -> bool:
        ours_idle = all(_is_idle(process.sm_percent) for process in gpu.processes if self._owns(process))
        return ours_idle and any((process.sm_percent or 0) > IDLE_UTILIZATION for process in gpu.processes)

    def _stalls(self, gpu: Gpu) -> bool:
        """On a shared GPU, only where the driver shows that the others are not the ones that spin."""
        others = (one for one in gpu.processes if not self._owns(one) and one.kind != "graphics")
        confirmed = gpu.state == "stalled" and not gpu.state_unconfirmed
        return confirmed and all(_is_idle(process.sm_percent) for process in others)


def _is_idle(percent: float | None) -> bool:
    return percent is not None and percent <= IDLE_UTILIZATION
