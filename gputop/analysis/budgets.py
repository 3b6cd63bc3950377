"""Limits on the figures of a GPU's summary, which `--max` and `--min` set."""

import dataclasses
import difflib
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gputop import states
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


def judged(summary: Summary, budgets: Iterable[Budget]) -> Summary:
    """The summary with a verdict for each budget on each GPU."""
    verdicts = (_verdict(budget, gpu) for budget in budgets for gpu in summary.gpus)
    return dataclasses.replace(summary, budgets=tuple(verdicts))


def budget_status(verdicts: Sequence[BudgetVerdict]) -> int:
    return 0 if all(verdict.passed for verdict in verdicts) else BROKEN_STATUS


def _verdict(budget: Budget, gpu: GpuSummary) -> BudgetVerdict:
    name, _, part = budget.key.partition(".")
    value = getattr(gpu, name)
    if part and value is not None:
        value = value.get(part, 0.0)
    if (name, budget.bound) == ("energy_j", "max") and states.LOST in (gpu.seconds_by_state or ()):
        value = None  # the figure is only the least that it can have been
    passed = value is not None and (value <= budget.limit if budget.bound == "max" else value >= budget.limit)
    return BudgetVerdict(budget.key, budget.bound, budget.limit, gpu.host or None, gpu.index, value, passed)
