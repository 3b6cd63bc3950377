"""Which GPUs a new job should take."""

from collections.abc import Collection, Sequence

from gputop import states
from gputop.analysis.availability import has_unlisted_context, why_unusable
from gputop.formatting.jobs import describe_allocation
from gputop.model import Gpu, Snapshot, gpu_key, is_baseline

_EMPTY = (states.FREE, states.ASLEEP)
_SHAREABLE = (*_EMPTY, states.PARKED, states.LIGHT, states.BUSY)


def room_mib(gpu: Gpu, host: Snapshot) -> float | None:
    """The memory that a new job could have."""
    own = _left(gpu.memory_total_mib, gpu.memory_used_mib)
    ram = _left(host.ram_total_mib, host.ram_used_mib)
    if _borrows(gpu):
        allowed = _left(gpu.borrowable_ram_mib, gpu.borrowed_ram_mib)
        return None if own is None or ram is None or allowed is None else own + min(ram, allowed)
    return _left(ram if gpu.memory_shared else own, gpu.memory_reserved_mib or 0)


def _borrows(gpu: Gpu) -> bool:
    """Whether it has some RAM set aside, and takes more from the host when that is full."""
    return gpu.memory_shared and gpu.borrowable_ram_mib is not None


def _left(total: float | None, used: float | None) -> float | None:
    return None if total is None or used is None else max(0, total - used)


def could_hold(gpu: Gpu, memory_mib: float) -> bool:
    """Whether it would have that much room if it were empty. One whose size is unknown might."""
    if not gpu.memory_total_mib:
        return True
    more = (gpu.borrowable_ram_mib or 0) if _borrows(gpu) else 0
    return gpu.memory_total_mib + more - (gpu.memory_reserved_mib or 0) >= memory_mib


def objection(gpu: Gpu, host: Snapshot, memory_mib: float | None, taken: Collection[str]) -> str | None:
    """Why this GPU will not do, to follow its number: `busy`, `locked`. None if it will."""
    if gpu.allocation and gpu.state not in states.PROBLEMS:
        return f"allocated to {describe_allocation(gpu.allocation)}"
    if gpu.state not in (_EMPTY if memory_mib is None else _SHAREABLE):
        return "in an unknown state" if gpu.state == states.UNKNOWN else gpu.state
    if why_unusable(gpu):  # whatever runs there began before the setting, or only draws
        return states.UNUSABLE
    if gpu.compute_mode == "exclusive" and (gpu.state != states.FREE or has_unlisted_context(gpu)):
        return "exclusive and occupied"
    if gpu.mig:  # CUDA cannot use such a GPU whole
        return "split by MIG"
    if gpu.lock and not is_baseline(gpu.lock):
        return "locked"
    if gpu_key(gpu) in taken:
        return "held by another pick of yours"
    room = room_mib(gpu, host)
    if gpu.asleep and memory_mib is None:
        return None  # nothing runs on it, though its size is unknown
    if not (gpu.uuid or gpu.runtime_numbers) or room is None:
        return "not fully readable"
    return "too full" if room < (memory_mib or 0) else None


def best_first(gpus: Sequence[Gpu], host: Snapshot) -> list[Gpu]:
    """Free GPUs in the order given, with integrated ones last. Then those in use, by their room."""
    return sorted(
        gpus,
        key=lambda gpu: (
            (False, gpu.memory_shared) if gpu.state in _EMPTY else (True, -(room_mib(gpu, host) or 0))
        ),
    )
