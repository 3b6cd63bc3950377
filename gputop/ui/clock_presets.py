"""The clocks that the dashboard suggests for a card."""

from collections import defaultdict
from collections.abc import Sequence

from gputop.analysis.sustained import SustainedClock
from gputop.control.settings import nearest
from gputop.model import Gpu, Snapshot, gpu_key

_WORKING_UTILISATION = 10
_PERCENTAGES = (75, 50)


class ClockPresets:
    """Remembers the clock that was last locked, and what each card has sustained. `steps` ascend."""

    def __init__(self) -> None:
        self.last_used: int | None = None
        self._cards: defaultdict[str, SustainedClock] = defaultdict(SustainedClock)

    def add(self, snapshot: Snapshot) -> None:
        for gpu in snapshot.gpus:
            self._cards[gpu_key(gpu)].add(gpu, snapshot.monotonic_s)

    def suggested(self, gpu: Gpu, steps: Sequence[int]) -> int:
        """The last used, or else the present or the top clock. Never one that the card is failing to hold."""
        working = (gpu.utilization or 0) >= _WORKING_UTILISATION
        wanted = nearest(steps, self.last_used or (working and gpu.clock_mhz) or steps[-1])
        return _at_most(steps, min(wanted, self._cards[gpu_key(gpu)].ceiling_mhz or wanted))

    def named(self, gpus: Sequence[Gpu], steps: Sequence[int]) -> dict[str, int]:
        """The presets that are known for all of these GPUs. What they sustain is what the slowest does."""
        presets = {"last": nearest(steps, self.last_used)} if self.last_used else {}
        sustained = [self._cards[gpu_key(gpu)].mhz or 0 for gpu in gpus]
        if all(sustained):
            presets["sustained"] = _at_most(steps, min(sustained))
        return presets | {f"{share}%": nearest(steps, steps[-1] * share / 100) for share in _PERCENTAGES}


def _at_most(steps: Sequence[int], mhz: float) -> int:
    return max((step for step in steps if step <= mhz), default=steps[0])
