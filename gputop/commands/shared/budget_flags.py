"""`--max` and `--min`, for `run` and `report`. Both add to the list `budgets`."""

import argparse
import functools

from gputop.analysis.budgets import BROKEN_STATUS, parse_budget
from gputop.commands.shared.options import checked


def add_budget_flags(parser: argparse.ArgumentParser) -> None:
    for bound, side, example in (
        ("max", "above", "memory_peak_mib=70000"),
        ("min", "below", "utilization_mean=80"),
    ):
        parser.add_argument(
            f"--{bound}",
            metavar="KEY=VALUE",
            dest="budgets",
            action="append",
            default=[],
            type=checked(functools.partial(parse_budget, bound)),
            help=f"exit with {BROKEN_STATUS} if a GPU's figure is {side} this, or unknown, as in {example}",
        )
