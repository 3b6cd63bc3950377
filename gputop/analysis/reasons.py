"""The evidence for a state, in few enough words to share an 80-column line with it."""

from gputop import states
from gputop.analysis import thresholds as limits
from gputop.analysis.activity import Activity
from gputop.analysis.availability import is_mps_server
from gputop.analysis.heuristics import jobs, video_utilization
from gputop.analysis.ratings import rating
from gputop.formatting.text import count
from gputop.formatting.units import format_reading
from gputop.model import Gpu


def explain(gpu: Gpu, activity: Activity) -> str:
    return _EXPLANATIONS[activity.state](gpu, activity)


def _stalled(gpu: Gpu, _: Activity) -> str:
    sign = f"{gpu.sm_activity:.0f}% of SMs" if gpu.power_w is None else f"{gpu.power_w:.0f} W"
    return f"{gpu.utilization or gpu.sm_activity:.0f}% utilised, but {sign} and no memory traffic"


def _light(gpu: Gpu, activity: Activity) -> str:
    is_often_idle = activity.filled is None or activity.utilization < limits.LIGHT_UTILIZATION_TO_STAY
    if is_often_idle and gpu.utilization is not None:
        return f"idle between kernels, {100 - activity.utilization:.0f}% of the time"
    if gpu.sm_activity is not None:
        return f"its kernels fill few SMs: {gpu.sm_activity:.0f}% are active"
    traffic = f" and {gpu.memory_utilization:.0f}% memory traffic" if gpu.memory_utilization else ""
    return f"{activity.utilization:.0f}% utilised, but only {format_reading(gpu.power_w, 'W')}{traffic}"


def _busy(gpu: Gpu, activity: Activity) -> str:
    if gpu.power_w is None:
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
    if gpu.memory_utilization is None or not power:
        return f"utilisation {activity.utilization:.0f}%{power}"
    return f"memory traffic {gpu.memory_utilization:.0f}%{power}"


def _parked(gpu: Gpu, _: Activity) -> str:
    holders = jobs(gpu)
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


def _unknown(gpu: Gpu, _: Activity) -> str:
    if gpu.utilization is not None:
        return "idle, but its memory use is not reported"
    return "MIG hides its utilisation" if gpu.mig else "its utilisation is not reported"


_EXPLANATIONS = {
    states.STALLED: _stalled,
    states.LIGHT: _light,
    states.BUSY: _busy,
    states.PARKED: _parked,
    states.FREE: _free,
    states.UNKNOWN: _unknown,
}
