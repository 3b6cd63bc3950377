"""Checks on what callers of the library pass."""

import math
import numbers

from gputop.errors import UsageError


def seconds(value: object, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 < float(value) < math.inf:
        raise UsageError(f"{name} cannot be {value!r}. Give a number of seconds above zero.")
    return float(value)


def whole_number(value: object, what: str, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise UsageError(f"{value!r} is not {what}. Give a whole number, from {least}.")
    return int(value)
