"""How the dashboard's height is shared out."""

from typing import NamedTuple

_TITLES = 5  # the header, two rules and two rows of headings
_WANTED_PROCESS_ROWS = 8
_LEAST_CHART_ROWS = 6


class Room(NamedTuple):
    gpus: int
    charts: int
    processes: int


def share_room(height: int, gpu_rows: int, processes: int) -> Room:
    """GPUs get what the processes do not need, or half. Then so do the charts, or two fifths."""
    free = max(height - _TITLES, 1)
    needed = (processes // 4 + 1) * 4  # in steps, so that the charts do not jump with every process
    gpus = min(gpu_rows, max(free // 2, free - 1 - min(needed, _WANTED_PROCESS_ROWS), 1))
    rest = free - gpus
    charts = rest - min(needed, max(_WANTED_PROCESS_ROWS, rest * 3 // 5))
    if charts < _LEAST_CHART_ROWS:
        charts = int(rest > 2)
    return Room(gpus, charts, rest - charts)
