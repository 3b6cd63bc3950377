"""Divides a GPU's time among states, more finely than its displayed state does.

`Gpu.state` ignores a pause of under 10 s, so that it does not flicker. A summary must not, or a job of short
phases would count as busy throughout. So it follows `Gpu.momentary_state`, wherever that lasts.
"""

from gputop import states
from gputop.analysis import thresholds as limits
from gputop.analysis.accumulators import StateTimes
from gputop.model import Gpu, Snapshot, state_age_s


class Phases:
    """Tells a StateTimes when each of one GPU's phases began."""

    __slots__ = ("_has_momentary_states", "_times", "differs_from")

    def __init__(self, times: StateTimes) -> None:
        self.differs_from: float | None = None  # since when the samples have not shown the present phase
        self._times = times
        self._has_momentary_states = False  # recordings by the first release have none

    def add(self, gpu: Gpu, snapshot: Snapshot, now: float, step_s: float) -> None:
        current, differs_from, self.differs_from = self._times.current, self.differs_from, None
        self._has_momentary_states |= gpu.momentary_state is not None
        # Sparse samples are glimpses, and say nothing of how long a phase was.
        is_timed = self._has_momentary_states and step_s <= limits.PHASE_STEP_S
        if not is_timed or gpu.state in states.PROBLEMS or current in states.PROBLEMS:
            if gpu.state != current:
                self._times.change(gpu.state, now - state_age_s(gpu, snapshot))
            return
        shown = gpu.momentary_state or gpu.state
        if shown == current:
            return
        if shown in states.WORKING and current not in states.WORKING:  # work counts, however short
            self._times.change(shown, now)
        elif differs_from is None or now - differs_from + step_s < limits.PHASE_S:
            self.differs_from = now if differs_from is None else differs_from
        else:
            # The first sample of new work covers only part of it, so it passes for lighter than it is.
            is_brief = differs_from - self._times.since < limits.PHASE_S
            was_ramp = is_brief and (current, shown) == (states.LIGHT, states.BUSY)
            self._times.change(shown, self._times.since if was_ramp else differs_from)
