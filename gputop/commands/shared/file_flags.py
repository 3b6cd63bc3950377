"""The arguments with which `report` and `replay` name files and say how to read them."""

import argparse
import time
from collections.abc import Generator, Iterable, Iterator

from gputop.commands.shared.options import ListFlag, checked, spellings, with_job_fields
from gputop.errors import UsageError
from gputop.formatting.units import parse_time
from gputop.model import Gpu, Snapshot, changed
from gputop.recording.files import SnapshotFile, open_file
from gputop.recording.period import EVERYTHING, WHEN_EXAMPLES, Period, parse_when
from gputop.selection import select_gpus
from gputop.sources.logs.reader import MAX_GPUS
from gputop.sources.logs.times import DATE_ORDERS

_PROGRESS_S = 0.2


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


def only_gpus(snapshots: Iterable[Snapshot], wanted: str) -> Iterator[Snapshot]:
    """The snapshots with only the GPUs that a LIST names. Raises at the end if one was never there."""
    seen: dict[tuple[int, str | None], Gpu] = {}
    chosen: set[tuple[int, str | None]] = set()
    for snapshot in snapshots:
        for gpu in snapshot.gpus:
            if (key := (gpu.index, gpu.uuid)) not in seen:
                seen[key] = gpu
                if select_gpus(wanted, [gpu], missing_ok=True):
                    chosen.add(key)
        gpus = tuple([gpu for gpu in snapshot.gpus if (gpu.index, gpu.uuid) in chosen])
        indexes = {None, *(gpu.index for gpu in gpus)} if snapshot.events else ()
        yield changed(snapshot, gpus=gpus, events=tuple(e for e in snapshot.events if e.gpu_index in indexes))
    # Only now is it known that a GPU is nowhere in the file.
    by_index = {seen[key].index: seen[key] for key in sorted(seen, key=chosen.__contains__)}
    select_gpus(wanted, list(by_index.values()))


def with_progress(file: SnapshotFile) -> Generator[Snapshot, None, None]:
    """The file's snapshots, with a progress bar on stderr if they are slow to come."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn

    columns = "Reading:", BarColumn(), TaskProgressColumn(), "{task.fields[samples]:,} samples"
    progress = Progress(
        *columns, console=Console(stderr=True), transient=True, auto_refresh=False, redirect_stdout=False
    )
    task, due = progress.add_task("", total=None), time.monotonic() + _PROGRESS_S
    try:
        for number, snapshot in enumerate(file, 1):
            if time.monotonic() >= due:
                due, total = time.monotonic() + _PROGRESS_S, None if file.progress is None else 1
                progress.update(task, completed=file.progress, total=total, samples=number, refresh=True)
                if not progress.live.is_started:
                    progress.start()
                    progress.console.show_cursor()  # or a signal that ends us would leave it hidden
            yield snapshot
    finally:
        if progress.live.is_started:
            progress.stop()


def _parse_count(text: str) -> int:
    if not (text.isdecimal() and len(text) < 9 and 1 <= int(text) <= MAX_GPUS):
        raise UsageError(f"{text!r} is not a number of GPUs. Give one from 1 to {MAX_GPUS}.")
    return int(text)
