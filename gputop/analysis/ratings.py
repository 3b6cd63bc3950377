"""Rated figures of cards, for sources that report no power limit or top clock."""

import functools
import re
from typing import NamedTuple


class Rating(NamedTuple):
    """A card's rated power and top clock."""

    power_w: float = 0
    clock_mhz: float = 0
    unified: bool = False  # it shares the host's memory
    keeps_memory: bool = False  # memory can stay in use after its process has ended


# The first match wins. Where versions differ, the lower power is given, which errs against an alarm.
_RATINGS = (
    (r"\bGB300\b", Rating(1400, 2070, keeps_memory=True)),
    (r"\bGB200\b", Rating(1200, 2062, keeps_memory=True)),
    (r"\bGH200\b", Rating(700, 1980, keeps_memory=True)),
    (r"\bB300\b", Rating(1100, 2032)),
    (r"\bB200\b", Rating(1000, 1965)),
    (r"\bGB10\b", Rating(140, 3003, unified=True)),
    (r"\bH200 NVL", Rating(600, 1785)),
    (r"\bH100 NVL", Rating(400, 1785)),
    (r"\bH[18]00 PCIE", Rating(350, 1755)),
    (r"\b(H100|H200|H800)\b", Rating(700, 1980)),
    (r"\bH20\b", Rating(400, 1980)),
    (r"\bRTX PRO 6000\b.*MAX-Q", Rating(300, 3090)),
    (r"\bRTX PRO 6000\b.*SERVER", Rating(600, 2430)),
    (r"\bRTX PRO 6000\b.*WORKSTATION", Rating(600, 3090)),
    (r"\bRTX 6000 ADA", Rating(300, 3105)),
    (r"\bRTX A6000\b", Rating(300, 2100)),
    # At the end of the name, since a laptop's card has the same number and a third of the power.
    (r"\bRTX 5090$", Rating(575, 3090)),
    (r"\bRTX 4090$", Rating(450, 3105)),
    (r"\bA[18]00-SXM", Rating(400, 1410)),
    (r"\bA[18]00\b", Rating(250, 1410)),
    (r"\bV100-SXM", Rating(300, 1530)),
    (r"\bV100S?\b", Rating(250, 1380)),
    (r"\bL40S?\b", Rating(300, 2520)),
    (r"\bL20\b", Rating(275, 2520)),
    (r"\bL4\b", Rating(72, 2040)),
    (r"\bA40\b", Rating(300, 1740)),
)


@functools.lru_cache(maxsize=256)
def rating(name: str | None) -> Rating:
    """The rating of the card with this name, or zeros if it is not listed."""
    return next((rated for pattern, rated in _RATINGS if re.search(pattern, (name or "").upper())), Rating())
