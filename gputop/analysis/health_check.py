"""What fails `status --check` besides a state, and what the check must wait for."""

from collections.abc import Iterator
from typing import NamedTuple

from gputop import states
from gputop.analysis.thresholds import STALL_UTILIZATION
from gputop.model import Gpu, Snapshot


class Check(NamedTuple):
    """What `--check` demands of each host."""

    failing: frozenset[str]  # states
    gpus: int | None  # the least number


def shortfalls(snapshot: Snapshot, check: Check) -> Iterator[str]:
    """What fails the check, and does not show as a state."""
    if snapshot.error is None and len(snapshot.gpus) < (check.gpus or 0):
        yield f"{snapshot.host} has {len(snapshot.gpus)} of the {check.gpus} GPUs expected"
    for gpu in snapshot.gpus:
        if lacking := _lacking(gpu, check):
            yield f"GPU {gpu.index} of {snapshot.host} gave {lacking} in time"


def _lacking(gpu: Gpu, check: Check) -> str | None:
    """The readings for want of which it may be in a state that fails the check."""
    if states.LOST in check.failing and _is_unread(gpu):
        return "no readings"
    may_spin = "utilization" in gpu.failed or (gpu.utilization or 0) >= STALL_UTILIZATION
    if states.STALLED in check.failing and gpu.state == states.UNKNOWN and may_spin:
        return "no readings that tell work from a hang"
    if states.HOT in check.failing and "throttle_reasons" in gpu.failed and gpu.temperature_c is None:
        return "no readings of its heat"
    return None


def _is_unread(gpu: Gpu) -> bool:
    """Whether it has given neither an error nor any of the readings that its state is judged by."""
    readings = (gpu.utilization, gpu.sm_activity, gpu.power_w, gpu.temperature_c)
    is_read = gpu.error is None and not (gpu.asleep or gpu.left_alone)
    return is_read and all(reading is None for reading in readings)


def is_in_doubt(gpu: Gpu, check: Check, is_early: bool) -> bool:
    """Whether the check should keep watching this GPU.

    A suspicion that could not fail the check is not waited for: Slurm gives a health check a minute.
    """
    is_unread = _is_unread(gpu) or _lacking(gpu, check) is not None
    return (gpu.state_unconfirmed and gpu.state in check.failing) or (is_early and is_unread)
