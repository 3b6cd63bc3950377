"""The arguments with which `report` and `replay` name a file and say how to read it."""

import argparse

from gputop.commands.options import checked
from gputop.errors import UsageError
from gputop.recording.files import SnapshotFile, open_file
from gputop.recording.logs import MAX_GPUS
from gputop.recording.logs.times import DATE_ORDERS
from gputop.units import parse_time


def add_file_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a recording or a log, perhaps gzipped; - is stdin")
    group = parser.add_argument_group("for logs that leave something unsaid")
    group.add_argument(
        "--columns", metavar="LIST", help="the list given to --query-gpu, with _ for a column to ignore"
    )
    group.add_argument(
        "--interval", metavar="S", type=checked(parse_time), help="seconds between samples that have no times"
    )
    group.add_argument("--dates", choices=DATE_ORDERS, help="how to read a date like 01/02/2024")
    group.add_argument(
        "--gpu-count",
        metavar="N",
        type=checked(_parse_count),
        help="how many GPUs take turns, if no column says",
    )


def open_named_file(args: argparse.Namespace) -> SnapshotFile:
    return open_file(
        args.file, columns=args.columns, interval=args.interval, dates=args.dates, gpu_count=args.gpu_count
    )


def _parse_count(text: str) -> int:
    if not (text.isdecimal() and len(text) < 9 and 1 <= int(text) <= MAX_GPUS):
        raise UsageError(f"{text!r} is not a number of GPUs. Give one from 1 to {MAX_GPUS}.")
    return int(text)
