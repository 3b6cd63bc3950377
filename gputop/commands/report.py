"""Summarise recordings, or a log of nvidia-smi or dcgmi, as text, JSON, CSV or a web page."""

import argparse
import contextlib
import gc
import os
import shutil
import sys
from collections.abc import Callable, Iterable
from dataclasses import replace

from gputop.analysis.budgets import budget_status, judged
from gputop.analysis.job_choice import JobChoice
from gputop.analysis.summariser import Summariser
from gputop.analysis.summary import Summary, mask_summary
from gputop.analysis.usage import Usage
from gputop.commands.shared.budget_flags import add_budget_flags
from gputop.commands.shared.file_flags import add_file_flags, open_named_file
from gputop.commands.shared.options import add_flags, with_job_fields
from gputop.commands.shared.source import for_user
from gputop.errors import GputopError, UsageError
from gputop.formatting.terminal import say, use_stand_ins, wants_colour, warn
from gputop.model import Process, Snapshot
from gputop.output.budgets import budget_lines
from gputop.output.csv_rows import CsvRows
from gputop.output.html_page import load_plotly, page
from gputop.output.progress import with_progress
from gputop.output.report import Report
from gputop.output.report_files import check_outputs, output_file
from gputop.output.report_overview import Overview
from gputop.output.report_text import report_lines
from gputop.output.report_track import PAGE_POINTS, TEXT_POINTS
from gputop.output.report_usage import write_usage_csv
from gputop.recording.files import SnapshotFile, in_batches
from gputop.selection import only_gpus

EXAMPLES = """\
  gputop report night.db
  gputop report node*.db --by user --since 7d
  gputop report node*.db --job 41_8 --html job.html
  gputop report gpu_usage.csv --html gpu_usage.html
  gputop report noheader.csv --columns timestamp,utilization.gpu,memory.used --json
  nvidia-smi dmon -c 60 | gputop report - --interval 1
"""
_OBJECTS_A_COLLECTION = 20_000  # more than a batch of snapshots, which the collector would search in vain


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the summary as JSON")
    parser.add_argument(
        "--html",
        metavar="FILE",
        type=with_job_fields,
        help="write a page with zoomable charts that works offline",
    )
    parser.add_argument(
        "--csv",
        metavar="FILE",
        type=with_job_fields,
        help="write a row for each sample of each GPU, or --by's rows; - is stdout",
    )
    parser.add_argument(
        "--by", choices=("user", "job"), help="who used how many GPU-hours, and how much energy"
    )
    parser.add_argument("--job", metavar="ID", help="only this job, as squeue or `--by job` names it")
    add_flags(parser, "--gpu", "--user", "--ascii")
    add_file_flags(parser)
    add_budget_flags(parser)


def run(args: argparse.Namespace) -> int:
    if args.job is not None and args.by == "user":
        raise UsageError("--job reports one job, so it has no rows by user. Leave out --by user.")
    only_usage = args.by is not None and args.job is None
    given = {"--json": "-" if args.json else None, "--html": args.html, "--csv": args.csv}
    outputs = {flag: path for flag, path in given.items() if path is not None}
    check_outputs(args.files, outputs)
    plotly = load_plotly() if args.html is not None else ""
    file = open_named_file(args)
    gc.set_threshold(_OBJECTS_A_COLLECTION)
    with contextlib.ExitStack() as stack:
        html = (
            None if args.html is None else stack.enter_context(output_file(args.html, private=file.private))
        )
        has_text_charts = not (only_usage or "-" in outputs.values())
        report = _read(file, args, PAGE_POINTS if html else TEXT_POINTS if has_text_charts else 0)
        if html:
            html.writelines(page(report, plotly))
    if args.json:
        print(report.json())
    elif "-" not in outputs.values():
        _print_text(report, args.ascii, only_usage)
    sys.stdout.flush()
    for note in file.notes:
        warn(note)
    for line in budget_lines(report.summary.budgets):
        (say if "-" in outputs.values() else print)(line)
    return budget_status(report.summary.budgets)


def _read(file: SnapshotFile, args: argparse.Namespace, points: int) -> Report:
    choice = None if args.job is None else JobChoice(args.job)
    by_job = args.by == "job" or choice is not None
    usage = Usage(by_job=by_job, choice=choice) if by_job or args.by else None
    if usage and not file.timed:
        raise UsageError(f"{file.name} has no times, so it has no GPU-hours. Add --interval.")
    # It takes everyone's processes, since a shared GPU is split among them all.
    summariser = Summariser(timed=file.timed, owns=_chosen_processes(args.user, choice), usage=usage)
    overview = Overview(points=points)
    takers: list[Callable[[Snapshot], None]] = (
        [overview.add] if points or not (args.json or args.csv == "-") else []
    )
    with contextlib.ExitStack() as stack:
        table = None if args.csv is None else stack.enter_context(output_file(args.csv, private=file.private))
        if table and not args.by:
            takers.append(CsvRows(table, timed=file.timed, dated=file.dated).add)
        snapshots: Iterable[Snapshot] = file
        if os.isatty(2) and not (args.csv == "-" and os.isatty(1)):
            snapshots = stack.enter_context(contextlib.closing(with_progress(file)))
        if args.gpu is not None:
            snapshots = only_gpus(snapshots, args.gpu)
        for batch in in_batches(choice.narrow(snapshots) if choice else snapshots):
            for snapshot in batch:
                summariser.add(snapshot)
            for take in takers:
                for snapshot in batch:
                    take(for_user(snapshot, args.user))
        summary = summariser.summary()
        if not summary.gpus:
            raise GputopError(
                f"{file.name} holds no sample of any GPU yet. Check the command that writes it."
            )
        rows = [row for row in usage.rows() if args.user in (None, row.user)] if usage else None
        if table and args.by:
            write_usage_csv(rows or (), table)
    summary = _to_show(judged(summary, args.budgets), file, args.user)
    return Report(file, summary, overview, rows, by_job, args.user, args.job)


def _chosen_processes(user: str | None, choice: JobChoice | None) -> Callable[[Process], bool] | None:
    if user is None and choice is None:
        return None
    return lambda process: user in (None, process.user) and (choice is None or choice.has(process))


def _to_show(summary: Summary, file: SnapshotFile, user: str | None) -> Summary:
    """Without secrets, a start that is no date, or the processes that --user leaves out."""
    gpus = tuple(
        mask_summary(gpu if user is None else replace(gpu, other_processes=())) for gpu in summary.gpus
    )
    return replace(summary, start_time=summary.start_time if file.dated else None, gpus=gpus)


def _print_text(report: Report, ascii_only: bool, only_usage: bool) -> None:
    width = min(160, max(40, shutil.get_terminal_size((100, 24)).columns))
    use_stand_ins(sys.stdout, ascii_only=ascii_only)
    print("\n".join(report_lines(report, width, colour=wants_colour(), only_usage=only_usage)))
