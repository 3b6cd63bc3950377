"""The arguments with which `report` and `replay` name files and say how to read them."""

import argparse

from gputop.commands.shared.options import ListFlag, checked, spellings, with_job_fields
from gputop.errors import UsageError
from gputop.formatting.units import parse_time, whole_number
from gputop.recording.files import SnapshotFile, open_file
from gputop.recording.period import EVERYTHING, WHEN_EXAMPLES, Period, parse_when
from gputop.sources.logs.reader import MAX_GPUS
from gputop.sources.logs.times import DATE_ORDERS


def add_file_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files",
        metavar="FILE",
        type=with_job_fields,
        nargs="+",
        help="recordings, or a log, perhaps gzipped; - is stdin",
    )
    when = checked(parse_when)
    parser.add_argument(
        "--since", metavar="WHEN", type=when, default=EVERYTHING.since, help=f"start at {WHEN_EXAMPLES}"
    )
    parser.add_argument(
        "--until",
        metavar="WHEN",
        type=when,
        default=EVERYTHING.until,
        help="end at such a time; a day alone is the midnight that begins it",
    )
    group = parser.add_argument_group("for logs that leave something unsaid")
    group.add_argument(
        "--columns",
        metavar="LIST",
        action=ListFlag,
        help="the list given to --query-gpu, with _ for a column to ignore",
    )
    group.add_argument(
        *spellings("--interval"),
        metavar="S",
        type=checked(parse_time),
        help="seconds between samples that have no times",
    )
    group.add_argument("--dates", choices=DATE_ORDERS, help="how to read a date like 01/02/2024")
    group.add_argument(
        "--gpu-count",
        metavar="N",
        type=checked(_parse_count),
        help="how many GPUs take turns, if no column says",
    )


def named_period(args: argparse.Namespace) -> Period:
    return Period(args.since, args.until)


def open_named_file(args: argparse.Namespace) -> SnapshotFile:
    return open_file(
        *args.files,
        period=named_period(args),
        columns=args.columns,
        interval=args.interval,
        dates=args.dates,
        gpu_count=args.gpu_count,
    )


def _parse_count(text: str) -> int:
    if not 1 <= (whole_number(text) or 0) <= MAX_GPUS:
        raise UsageError(f"{text!r} is not a number of GPUs. Give one from 1 to {MAX_GPUS}.")
    return int(text)
