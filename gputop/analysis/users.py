"""The GPU memory that each user holds."""

from collections.abc import Iterable
from typing import NamedTuple

from gputop.model import Gpu


class UserTotal(NamedTuple):
    user: str | None  # None gathers the processes whose owner is unknown
    memory_mib: float | None  # None if the memory of any of them is unknown


def totals_by_user(gpus: Iterable[Gpu]) -> list[UserTotal]:
    """Each user's memory over these GPUs, largest first."""
    held: dict[str | None, float | None] = {}
    for gpu in gpus:
        for process in gpu.processes:
            so_far, mib = held.get(process.user, 0), process.memory_mib
            held[process.user] = None if so_far is None or mib is None else so_far + mib
    totals = map(UserTotal._make, held.items())
    return sorted(totals, key=lambda total: (-(total.memory_mib or 0), total.user or ""))
