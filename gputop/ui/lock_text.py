"""A GPU's lock, as the dashboard words it."""

from gputop.formatting.locks import describe, describe_lock, describe_throttle
from gputop.formatting.units import format_reading, format_time
from gputop.model import Gpu


def lock_sentence(gpu: Gpu, *, ours: bool = False, left_s: float | None = None) -> str:
    """What follows `GPU 1` or `It is`: the settings asked for, beside the clock that it runs at."""
    lock = gpu.lock
    assert lock
    text = f"locked at {describe(lock) if ours else describe_lock(lock)}"
    if lock.problem:
        return f"{text}, but the lock is in doubt: {lock.problem.rstrip('.')}."
    if lock.status == "left_behind":
        return f"{text}. `gputop unlock` restores it."
    if lock.held_back:
        why = describe_throttle(lock.held_back)
        return f"{text}, but held back to {format_reading(gpu.clock_mhz, 'MHz')}: {why}."
    runs = f"; runs at {format_reading(gpu.clock_mhz, 'MHz')}" if gpu.clock_mhz else ""
    ends = f"in {format_time(left_s)}" if left_s else "when you quit"
    return f"{text}{runs}. It unlocks {ends}." if ours else f"{text}{runs}."
