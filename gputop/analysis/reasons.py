"""The evidence for a state, in few enough words to share an 80-column line with it."""

import math

from gputop import states
from gputop.analysis import thresholds as limits
from gputop.analysis.activity import Activity
from gputop.analysis.availability import is_mps_server, job_processes
from gputop.analysis.heuristics import has_slow_clock, video_utilization, work_since_last_sample
from gputop.analysis.ratings import rating
from gputop.formatting.jobs import describe_allocation
from gputop.formatting.text import count
from gputop.formatting.units import format_reading
from gputop.model import Allocation, Gpu, changed

# A reason is renewed every few samples, which keeps it readable and cheap. It is renewed at once if a figure
# that it may quote moves by more than this, so that it never contradicts the row that it stands beside.
_SAMPLES, _SOONEST_S, _LATEST_S = 5, 3, 25
_POINTS, _LEAST, _MOST = 5, 0.94, 1.06
_MISSING = "a reading is missing just now"


class Reason:
    """The reason for one GPU's activity, kept up with its readings."""

    __slots__ = ("_due", "_gpu", "_occasion", "text")

    def __init__(self) -> None:
        self.text = ""
        self._due = -math.inf
        self._gpu = Gpu(0)
        self._occasion: object = None

    def add(self, gpu: Gpu, activity: Activity, now: float) -> None:
        state = activity.state
        if activity.last_at != now and state != states.UNKNOWN:  # the sample was passed over
            known = {name: value for name, value in vars(gpu).items() if value is not None}
            if not gpu.processes_listed:
                known.pop("processes", None)
            latest = changed(self._gpu, **known)
            if _has_moved(self._gpu, latest, state) or _has_moved(self._gpu, latest, states.BUSY):
                self.text, self._due = _MISSING, now
            return
        occasion = state, activity.momentary, not activity.spin.count
        if now >= self._due or occasion != self._occasion or _has_moved(self._gpu, gpu, state):
            self.text, self._gpu, self._occasion = explain(gpu, activity), gpu, occasion
            wait_s = _SAMPLES * activity.step_s
            self._due = now + (_SOONEST_S if wait_s < _SOONEST_S else min(wait_s, _LATEST_S))


def _has_moved(then: Gpu, now: Gpu, state: str) -> bool:
    """Whether a figure that this state's reason may quote has. It runs for nearly every row of a log."""
    if state in (states.PARKED, states.FREE):
        is_same = now.memory_used_mib == then.memory_used_mib and len(now.processes) == len(then.processes)
        if not is_same or not now.utilization:
            return not is_same
    power, clock = then.power_w or 0, then.clock_mhz or 0
    if then.sm_activity is None:
        is_same = -_POINTS <= (now.memory_utilization or 0) - (then.memory_utilization or 0) <= _POINTS
    else:
        is_same = (
            -_POINTS <= (now.sm_activity or 0) - then.sm_activity <= _POINTS
            and -_POINTS <= (now.tensor_activity or 0) - (then.tensor_activity or 0) <= _POINTS
        )
    return (
        not is_same
        or not -_POINTS <= (now.utilization or 0) - (then.utilization or 0) <= _POINTS
        or not _LEAST * power <= (now.power_w or 0) <= _MOST * power
        or not _LEAST * clock <= (now.clock_mhz or 0) <= _MOST * clock
        or now.power_limit_w != then.power_limit_w
        or now.encoder_utilization != then.encoder_utilization
        or now.decoder_utilization != then.decoder_utilization
    )


def explain(gpu: Gpu, activity: Activity) -> str:
    state = activity.state
    if activity.spin.count and state != states.STALLED:
        return f"{'waits again, and ' if activity.spin.is_repeat else ''}may be stalled: {_spinning(gpu)}"
    if activity.momentary != state and (change := _changing(state, activity.momentary)):
        return change
    return _EXPLANATIONS[state](gpu, activity)


def _changing(state: str, momentary: str) -> str | None:
    """For a sample that does not show its state, whose figures are therefore no evidence for it."""
    works = momentary in states.WORKING
    if momentary == states.UNKNOWN:
        return _MISSING
    if state == states.STALLED:
        return f"it was stalled, but {'shows work' if works else 'is idle'} now"
    if state in states.WORKING and momentary == states.FREE:
        return "idle just now, and no job is left"
    if state == states.LIGHT:
        return "working hard just now, after mostly light work" if works else "idle between kernels just now"
    if state == states.BUSY:
        return None if works else "idle just now"
    if works:
        return "work is just starting"
    if state == states.PARKED and momentary == states.FREE:
        return "its memory has just been given back"
    return "idle just now" if state == states.UNKNOWN else _MISSING


def _signs_of_spinning(gpu: Gpu) -> tuple[str, str]:
    """What looks like work, and what shows that it is none."""
    sign = f"{gpu.sm_activity:.0f}% of SMs" if gpu.power_w is None else f"{gpu.power_w:.0f} W"
    return f"{gpu.utilization or gpu.sm_activity:.0f}%", sign


def _spinning(gpu: Gpu) -> str:
    utilization, sign = _signs_of_spinning(gpu)
    return f"{utilization} utilised, but {sign} and no memory traffic"


def _stalled(gpu: Gpu, _: Activity) -> str:
    # The workers of an inference server wait for their next request in a collective. That comes first,
    # since a narrow screen cuts the end, and whoever reads only "a hang" may kill a healthy server.
    utilization, sign = _signs_of_spinning(gpu)
    return f"a hang or an idle multi-GPU server: {utilization} use, {sign}, no memory traffic"


def _slow_clock(gpu: Gpu, activity: Activity) -> str | None:
    top = activity.scale.top_mhz(gpu)
    return f"clock only {gpu.clock_mhz:.0f} of {top:.0f} MHz" if has_slow_clock(gpu, top) else None


def _light(gpu: Gpu, activity: Activity) -> str:
    if gpu.utilization is None and gpu.sm_activity is None:
        return "its utilisation is missing, after mostly light work"
    if activity.latest < limits.LIGHT_UTILIZATION_TO_STAY and gpu.utilization is not None:
        if gpu.utilization >= limits.STALL_UTILIZATION:
            return "its memory traffic has just stopped"
        return f"idle between kernels, {100 - activity.latest:.0f}% of the time"
    slow_clock = _slow_clock(gpu, activity)
    if gpu.sm_activity is not None:
        if slow_clock:
            return f"SMs {gpu.sm_activity:.0f}%, {slow_clock}"
        return f"its kernels fill few SMs: {gpu.sm_activity:.0f}% are active"
    if slow_clock or gpu.power_w is None:
        return f"{activity.latest:.0f}% utilised, but {slow_clock or 'it drew little power'}"
    traffic = f" and {gpu.memory_utilization:.0f}% memory traffic" if gpu.memory_utilization else ""
    return f"{activity.latest:.0f}% utilised, but only {format_reading(gpu.power_w, 'W')}{traffic}"


def _busy(gpu: Gpu, activity: Activity) -> str:
    if slow_clock := _slow_clock(gpu, activity):
        power = f", {slow_clock}"
    elif gpu.power_w is None:
        power = ""
    elif gpu.power_limit_w:
        power = f", {100 * gpu.power_w / gpu.power_limit_w:.0f}% of its power limit"
    else:
        power = f", {gpu.power_w:.0f} W"
    if (video := video_utilization(gpu)) > (gpu.utilization or 0):
        return f"video engines {video:.0f}%{power}"
    if gpu.sm_activity is not None:
        tensor = "" if gpu.tensor_activity is None else f", tensor {gpu.tensor_activity:.0f}%"
        return f"SMs {gpu.sm_activity:.0f}%{tensor}{power}"
    if gpu.utilization is None:
        return f"judged by power alone{power}"
    if gpu.utilization <= limits.IDLE_UTILIZATION_TO_STAY and work_since_last_sample(gpu):
        return "a process's SM share shows work between the readings"
    if gpu.memory_utilization is None or not power:
        return f"utilisation {gpu.utilization:.0f}%{power}"
    return f"memory traffic {gpu.memory_utilization:.0f}%{power}"


def _parked(gpu: Gpu, _: Activity) -> str:
    holders = job_processes(gpu)
    used = gpu.memory_used_mib
    memory = "memory" if not used else f"{used:.0f} MiB" if used < 1024 else f"{used / 1024:.1f} GiB"
    if holders or (gpu.processes and not rating(gpu.name).keeps_memory):
        number = len(holders or gpu.processes)
        return f"nothing runs; {count(number, 'process')} {'holds' if number == 1 else 'hold'} {memory}"
    if rating(gpu.name).keeps_memory:
        return f"{memory} in use, perhaps only kept from an ended process"
    return f"nothing runs; an unseen process holds {memory}"


def _free(gpu: Gpu, _: Activity) -> str:
    if any(map(is_mps_server, gpu.processes)):
        return "no job, only an MPS server with no clients"
    if gpu.processes:
        return "no compute job, only graphics"
    return "no job, and next to no memory in use" if gpu.processes_listed else "next to no memory in use"


def explain_allocation(allocation: Allocation) -> str:
    return f"{describe_allocation(allocation)} runs nothing on it"


def _unknown(gpu: Gpu, _: Activity) -> str:
    if (gpu.utilization or 0) >= limits.STALL_UTILIZATION:
        return f"working or stalled: {'its power' if gpu.power_w is None else 'a reading'} is missing"
    if gpu.utilization is not None and gpu.memory_used_mib is not None:
        return "idle, but its processes cannot be listed"
    if gpu.utilization is not None:
        return "idle, but its memory use is not reported"
    if "utilization" in gpu.failed:
        return "the driver fails to give its utilisation"
    return "MIG hides its utilisation" if gpu.mig else "its utilisation is not reported"


_EXPLANATIONS = {
    states.STALLED: _stalled,
    states.LIGHT: _light,
    states.BUSY: _busy,
    states.PARKED: _parked,
    states.FREE: _free,
    states.UNKNOWN: _unknown,
}
