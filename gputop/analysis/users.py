"""Who holds how much."""

from collections.abc import Iterable
from typing import NamedTuple

from gputop.model import Gpu, Process


class UserTotal(NamedTuple):
    user: str | None  # None gathers the processes whose owner is unknown
    memory_mib: float | None  # None if the memory of any of them is unknown
    processes: int  # one that uses several GPUs counts once
    gpus: tuple[int, ...]


def totals_by_user(gpus: Iterable[Gpu]) -> list[UserTotal]:
    """Largest first."""
    rows: dict[str | None, list[tuple[int, Process]]] = {}
    for gpu in gpus:
        for process in gpu.processes:
            rows.setdefault(process.user, []).append((gpu.index, process))
    totals = (_total(user, owned) for user, owned in rows.items())
    return sorted(totals, key=lambda total: (-(total.memory_mib or 0), total.user or ""))


def _total(user: str | None, rows: list[tuple[int, Process]]) -> UserTotal:
    sizes = [process.memory_mib for _, process in rows if process.memory_mib is not None]
    return UserTotal(
        user,
        sum(sizes) if len(sizes) == len(rows) else None,
        len({process.pid for _, process in rows}),
        tuple(sorted({index for index, _ in rows})),
    )
