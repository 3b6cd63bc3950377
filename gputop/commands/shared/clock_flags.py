"""`--clock` and `--strict`, for `lock` and `run`."""

import argparse
import re
from typing import NamedTuple

from gputop.commands.shared.options import checked
from gputop.control.settings import Capabilities, Settings, share_of_top
from gputop.errors import UsageError

_CLOCK = r"(-?\d{1,12} ?(?:MHz)?|\d{1,3}(?:\.\d{1,3})? ?%)"


class ClockValue(NamedTuple):
    """A clock as it was typed: in MHz, or as a percentage of a card's top clock."""

    number: float
    is_percent: bool

    def mhz(self, card: Capabilities) -> int:
        if self.is_percent and card.clocks_mhz:  # a card with no clocks refuses any figure
            return share_of_top(card.clocks_mhz, self.number)
        return int(self.number)


class ClockRange(NamedTuple):
    """The value of `--clock`."""

    low: ClockValue
    high: ClockValue

    def settings(self, card: Capabilities) -> Settings:
        return Settings(self.low.mhz(card), self.high.mhz(card))


def add_clock_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--clock",
        metavar="MHZ[-MHZ]",
        type=checked(_parse_clock),
        help="lock the GPU clock at a value or a range; 75%% is of each card's top clock",
    )
    parser.add_argument(
        "--strict",
        action="store_true",
        help="exit with 125 unless the clock held for 99%% of the command's working time",
    )


def _parse_clock(text: str) -> ClockRange:
    match = re.fullmatch(f"{_CLOCK}(?:-{_CLOCK})?", text.strip(), re.IGNORECASE)
    if not match:
        raise UsageError(f"{text!r} is not a clock in whole MHz. Write it like 1410, 900-1410 or 75%.")
    ends = match[1], match[2] or match[1]
    return ClockRange(*(ClockValue(float(end.lower().rstrip("mhz% ")), "%" in end) for end in ends))
