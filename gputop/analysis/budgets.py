"""Limits on the figures of a GPU's summary, which `--max` and `--min` set."""

import dataclasses
import difflib
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gputop import states
from gputop.analysis.doubts import READINGS, are_many
from gputop.analysis.summary import BudgetVerdict, GpuSummary, Summary
from gputop.errors import UsageError
from gputop.model import THROTTLE_REASONS

BROKEN_STATUS = 123
_NUMERIC = [
    field.name
    for field in dataclasses.fields(GpuSummary)
    if field.type in (int, float, float | None) and field.name != "index"
]
KEYS = (
    *_NUMERIC,
    *(f"seconds_by_state.{state}" for state in states.STATES),
    *(f"throttled_s.{reason}" for reason in THROTTLE_REASONS if reason != "idle"),
)
_KNOWN_WHILE_LOST = ("samples", "duration_s", "gap_s", "memory_total_mib", f"seconds_by_state.{states.LOST}")
# The reading that a figure rests on, by how its key begins.
_RESTS_ON = {
    "utilization_": "utilization",
    "sm_activity_": "sm_activity",
    "memory_": "memory_used_mib",
    "power_": "power_w",
    "energy_": "energy_j",
    "temperature_": "temperature_c",
    "clock_": "clock_mhz",
    "lock_held_": "clock_mhz",
    "throttled_s": "throttle_reasons",
    f"seconds_by_state.{states.HOT}": "throttle_reasons",
}
_NEGLIGIBLE_S, _NEGLIGIBLE_SHARE = 2, 0.01  # so that a missing reading or two changes no verdict


class Budget(NamedTuple):
    """A limit that one figure of every GPU must keep to."""

    bound: str  # max or min
    key: str
    limit: float


def parse_budget(bound: str, text: str) -> Budget:
    """A budget from `KEY=VALUE`."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise UsageError(f"{text!r} is not KEY=VALUE. Write it like memory_peak_mib=70000.")
    if entries := [known for known in KEYS if known.startswith(f"{key}.")]:
        raise UsageError(f"{key} is several figures. Name one: {', '.join(entries)}.")
    if key not in KEYS:
        (closest,) = difflib.get_close_matches(key.lower(), KEYS, n=1, cutoff=0)
        raise UsageError(f"{key!r} is not a figure of a GPU's summary. The nearest is {closest}.")
    try:
        limit = float(value)
    except ValueError:
        limit = math.nan
    if not math.isfinite(limit):
        raise UsageError(f"{value!r} is not a number. Give {key} in its own unit, with no suffix or comma.")
    if key.endswith("_ratio") and limit > 1:
        raise UsageError(f"{key} runs from 0 to 1, so it is never {value}. Write 99% as 0.99.")
    return Budget(bound, key, limit)


def judged(summary: Summary, budgets: Iterable[Budget], *, incomplete: bool = False) -> Summary:
    """The summary with a verdict for each budget on each GPU. It is `incomplete` if measuring ended early."""
    verdicts = (_verdict(budget, gpu, incomplete) for budget in budgets for gpu in summary.gpus)
    return dataclasses.replace(summary, budgets=tuple(verdicts))


def budget_status(verdicts: Sequence[BudgetVerdict]) -> int:
    return 0 if all(verdict.passed for verdict in verdicts) else BROKEN_STATUS


def _verdict(budget: Budget, gpu: GpuSummary, incomplete: bool) -> BudgetVerdict:
    """The verdict on one budget.

    What was seen is enough to fail a budget. To pass it, nothing that matters may have gone unseen.
    """
    name, _, part = budget.key.partition(".")
    value = getattr(gpu, name)
    if part and value is not None:
        value = value.get(part, 0.0)
    passed = value is not None and (value <= budget.limit if budget.bound == "max" else value >= budget.limit)
    doubt = ("measuring stopped early" if incomplete else _doubt(budget, gpu)) if passed else None
    if doubt:
        value, passed = None, False
    return BudgetVerdict(
        budget.key, budget.bound, budget.limit, gpu.host or None, gpu.index, value, passed, doubt
    )


def _doubt(budget: Budget, gpu: GpuSummary) -> str | None:
    """Why the figure may be beyond its limit, though what was seen is within it."""
    if budget.key in _KNOWN_WHILE_LOST:
        return None
    seconds, duration_s = gpu.seconds_by_state or {}, gpu.duration_s or 0
    negligible_s = min(max(_NEGLIGIBLE_S, _NEGLIGIBLE_SHARE * duration_s), duration_s / 2)
    is_ceiling = budget.bound == "max"
    lost_s = seconds.get(states.LOST, 0)
    if lost_s > (0 if is_ceiling and budget.key == "energy_j" else negligible_s):
        return f"the GPU was lost for {lost_s:,.1f} s"
    reading = next((reading for start, reading in _RESTS_ON.items() if budget.key.startswith(start)), "")
    if reading == "energy_j" and gpu.energy_method == "samples":
        reading = "power_w"
    if are_many(unread := gpu.unread_samples.get(reading, 0), gpu.samples):
        return f"{unread:,} of {gpu.samples:,} samples had no reading of {READINGS[reading]}"
    name, _, state = budget.key.partition(".")
    if not (is_ceiling and name == "seconds_by_state") or state == states.UNKNOWN:
        return None
    if (unknown_s := seconds.get(states.UNKNOWN, 0)) > negligible_s:
        return f"its state was unknown for {unknown_s:,.1f} s"
    if state == states.STALLED and gpu.power_mean_w is None and gpu.sm_activity_mean is None:
        return "there is no reading of power to tell a stall by"
    if state == states.HOT and gpu.throttled_s is None:
        return "there is no reading of throttle reasons"
    return None
