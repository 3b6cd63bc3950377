"""The flags that say what `lock` and `run` are to hold."""

import argparse
import re
from typing import NamedTuple

from gputop.commands.shared.options import checked
from gputop.control.settings import Capabilities, Settings, share_of_top
from gputop.errors import UsageError
from gputop.jobs.own_job import own_job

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


def add_lock_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--clock",
        metavar="MHZ[-MHZ]",
        type=checked(_parse_clock),
        help="lock the GPU clock at a value or a range; 75%% is of each card's top clock",
    )
    parser.add_argument(
        "--memory-clock", metavar="MHZ", type=checked(_parse_mhz), help="lock the memory clock"
    )
    parser.add_argument("--power", metavar="W", type=checked(_parse_watts), help="set the power limit")
    parser.add_argument(
        "--strict",
        action="store_true",
        help="exit with 125 unless the clock held for 99%% of the command's working time",
    )


def asks_for_a_lock(args: argparse.Namespace) -> bool:
    return any(value is not None for value in (args.clock, args.memory_clock, args.power))


def check_lock_flags(args: argparse.Namespace) -> None:
    if args.gpu is None:
        example = "--gpu visible, for this Slurm job's" if own_job() else "--gpu 0 or --gpu all"
        raise UsageError(f"say which GPUs to lock, as in {example}.")
    if args.strict and not (args.clock and args.command):
        raise UsageError("--strict judges a clock while a command runs. Give --clock and -- COMMAND.")


def asked_settings(args: argparse.Namespace, card: Capabilities) -> Settings:
    others = Settings(memory_clock_mhz=args.memory_clock, power_limit_w=args.power)
    return others | args.clock.settings(card) if args.clock else others


def _parse_clock(text: str) -> ClockRange:
    match = re.fullmatch(f"{_CLOCK}(?:-{_CLOCK})?", text.strip(), re.IGNORECASE)
    if not match:
        raise UsageError(f"{text!r} is not a clock in whole MHz. Write it like 1410, 900-1410 or 75%.")
    ends = match[1], match[2] or match[1]
    return ClockRange(*(ClockValue(float(end.lower().rstrip("mhz% ")), "%" in end) for end in ends))


def _parse_mhz(text: str) -> int:
    match = re.fullmatch(r"(-?\d{1,12}) ?(?:MHz)?", text.strip(), re.IGNORECASE)
    if not match:
        raise UsageError(f"{text!r} is not a clock in whole MHz. Write it like 5001.")
    return int(match[1])


def _parse_watts(text: str) -> float:
    match = re.fullmatch(r"(-?\d{1,12}(?:\.\d{1,3})?) ?W?", text.strip(), re.IGNORECASE)
    if not match:
        raise UsageError(f"{text!r} is not a number of watts. Write it like 300.")
    return float(match[1])
