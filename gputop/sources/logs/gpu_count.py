"""How many GPUs take turns in a log that has no column to tell them apart."""

import itertools
import math
import statistics
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from gputop.sources.logs.notes import LogError

_MOST_IN_A_HOST = 16
_WITHIN_A_ROUND_S = 0.25  # nvidia-smi reads one GPU after another, each in less than this
_SLOW_READINGS = ("memory_total_mib", "memory_used_mib", "temperature_c")
_ADVICE = "Add --gpu-count with the number of GPUs in it."


class GpuCount(NamedTuple):
    """How many GPUs' rows make a round."""

    gpus: int
    pause_s: float = math.inf  # a longer one ends a round


def find_gpu_count(
    times: Sequence[float], readings: Sequence[dict[str, Any]], given: int | None, coarse: bool
) -> GpuCount:
    """The count that a log's first rows show. `times` is empty if it has none, `coarse` if no seconds."""
    steps = [abs(later - earlier) for earlier, later in itertools.pairwise(times)]
    bursts = _bursts(steps)
    if given:
        return bursts if bursts and bursts.gpus == given else GpuCount(given)
    shared = steps.count(0) * 4 > len(steps)
    if bursts and not coarse:
        return bursts
    if shared:
        raise LogError(f"several rows have the same time, and no column tells GPUs apart. {_ADVICE}")
    if (not steps or statistics.median(steps) < _WITHIN_A_ROUND_S) and (period := _period(readings)):
        raise LogError(f"its rows look like {period} GPUs in turn, but no column tells them apart. {_ADVICE}")
    return GpuCount(1)


def _bursts(steps: list[float]) -> GpuCount | None:
    """The count, if rows come in bursts that are all of one size, with much longer pauses between."""
    ordered = sorted(set(steps))
    if steps and len(steps) < _MOST_IN_A_HOST and ordered[-1] < 0.005:
        return GpuCount(len(steps) + 1)
    for short, long in itertools.pairwise(ordered):
        if long < 2 * short or statistics.median(s for s in steps if s <= short) > _WITHIN_A_ROUND_S:
            continue
        ends = [-1, *(position for position, step in enumerate(steps) if step > short), len(steps)]
        sizes = [end - start for start, end in itertools.pairwise(ends)]
        whole = sizes[1:-1] if len(sizes) > 4 else sizes[:-1]  # a log may start and end within a round
        size, times = max(Counter(whole).items(), key=lambda item: item[::-1])
        if 1 < size <= _MOST_IN_A_HOST and times >= 0.66 * len(whole) and max(sizes) < 2 * size + 1:
            pause = statistics.median(step for step in steps if step > short)
            if max(sizes) == size or pause > 1.5:  # or it may be one GPU, read faster than its clock ticks
                return GpuCount(size, max(pause / 2, (short + long) / 2 if pause / 2 <= short else 0))
    return None


def _period(readings: Sequence[dict[str, Any]]) -> int | None:
    """The lag at which slow readings are far more alike than they are in neighbouring rows."""
    series = [[row.get(field) or 0 for row in readings] for field in _SLOW_READINGS]
    series.append([hash(row.get("name")) % 997 for row in readings])

    def change(values: list[float], lag: int) -> float:
        return statistics.fmean(abs(a - b) for a, b in zip(values, values[lag:], strict=False))

    for lag in range(2, min(_MOST_IN_A_HOST, len(readings) // 3) + 1):
        if any(change(values, lag) * 4 < change(values, 1) for values in series):
            return lag
    return None
