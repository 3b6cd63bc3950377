"""Rated figures of cards, for sources that report no power limit or top clock."""

import functools
import re
from typing import NamedTuple


class Rating(NamedTuple):
    """A card's rated power and top clock."""

    power_w: float = 0
    clock_mhz: float = 0
    unified: bool = False  # it shares the host's memory


# The first match wins. Where versions differ, the lower power is given, which errs against an alarm.
_RATINGS = (
    (r"\bB200\b", Rating(1000, 1965)),
    (r"\bGB10\b", Rating(140, 3003, unified=True)),
    (r"\bH200 NVL", Rating(600, 1785)),
    (r"\bH100 NVL", Rating(400, 1785)),
    (r"\bH[18]00 PCIE", Rating(350, 1755)),
    (r"\b(H100|H200|H800)\b", Rating(700, 1980)),
    (r"\bA[18]00-SXM", Rating(400, 1410)),
    (r"\bA[18]00\b", Rating(250, 1410)),
    (r"\bV100-SXM", Rating(300, 1530)),
    (r"\bV100S?\b", Rating(250, 1380)),
    (r"\bL40S?\b", Rating(300, 2520)),
    (r"\bA40\b", Rating(300, 1740)),
)


@functools.lru_cache(maxsize=256)
def rating(name: str | None) -> Rating:
    """The rating of the card with this name, or zeros if it is not listed."""
    return next((rated for pattern, rated in _RATINGS if re.search(pattern, (name or "").upper())), Rating())
