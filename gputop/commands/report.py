"""Summarise a recording, or a log of nvidia-smi or dcgmi, as text, JSON, CSV or a web page."""

import argparse
import contextlib
import gc
import os
import shutil
import sys
from collections.abc import Callable, Iterable

from gputop.analysis.budgets import budget_status, judged
from gputop.analysis.summary import Summariser
from gputop.commands.shared.budget_flags import add_budget_flags
from gputop.commands.shared.file_flags import add_file_flags, only_gpus, open_named_file, with_progress
from gputop.commands.shared.options import add_flags, warn
from gputop.commands.shared.source import for_user
from gputop.errors import GputopError
from gputop.formatting.terminal import say, use_stand_ins, wants_colour
from gputop.model import Snapshot
from gputop.output.budgets import budget_lines
from gputop.output.csv_rows import CsvRows
from gputop.output.html_page import load_plotly, page
from gputop.output.report import Report, make_report
from gputop.output.report_files import check_outputs, output_file
from gputop.output.report_overview import Overview
from gputop.output.report_text import report_lines
from gputop.recording.files import SnapshotFile, in_batches

EXAMPLES = """\
  gputop report night.db
  gputop report gpu_usage.csv --html gpu_usage.html
  gputop report noheader.csv --columns timestamp,utilization.gpu,memory.used --json
  nvidia-smi dmon -c 60 | gputop report - --interval 1
"""
_OBJECTS_A_COLLECTION = 20_000  # more than a batch of snapshots, which the collector would search in vain


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the summary as JSON")
    parser.add_argument("--html", metavar="FILE", help="write a page with zoomable charts that works offline")
    parser.add_argument("--csv", metavar="FILE", help="write a row for each sample of each GPU; - is stdout")
    add_flags(parser, "--gpu", "--user", "--ascii")
    add_file_flags(parser)
    add_budget_flags(parser)


def run(args: argparse.Namespace) -> int:
    given = {"--json": "-" if args.json else None, "--html": args.html, "--csv": args.csv}
    outputs = {flag: path for flag, path in given.items() if path is not None}
    check_outputs(args.file, outputs)
    plotly = load_plotly() if args.html is not None else ""
    file = open_named_file(args)
    gc.set_threshold(_OBJECTS_A_COLLECTION)
    with contextlib.ExitStack() as stack:
        html = (
            None if args.html is None else stack.enter_context(output_file(args.html, private=file.private))
        )
        report = _read(file, args, draws=bool(html) or not args.json)
        if html:
            html.writelines(page(report, plotly))
    if args.json:
        print(report.json())
    elif "-" not in outputs.values():
        _print_text(report, args.ascii)
    sys.stdout.flush()
    for note in file.notes:
        warn(note)
    for line in budget_lines(report.summary.budgets):
        (say if "-" in outputs.values() else print)(line)
    return budget_status(report.summary.budgets)


def _read(file: SnapshotFile, args: argparse.Namespace, *, draws: bool) -> Report:
    summariser, overview = Summariser(timed=file.timed), Overview()
    takers: list[Callable[[Snapshot], None]] = [summariser.add, overview.add] if draws else [summariser.add]
    with contextlib.ExitStack() as stack:
        snapshots: Iterable[Snapshot] = file
        if args.csv is not None:
            rows = stack.enter_context(output_file(args.csv, private=file.private))
            takers.append(CsvRows(rows, timed=file.timed, dated=file.dated).add)
        if os.isatty(2) and not (args.csv == "-" and os.isatty(1)):
            snapshots = stack.enter_context(contextlib.closing(with_progress(file)))
        if args.gpu is not None:
            snapshots = only_gpus(snapshots, args.gpu)
        if args.user is not None:
            snapshots = (for_user(snapshot, args.user) for snapshot in snapshots)
        for batch in in_batches(snapshots):
            for take in takers:
                for snapshot in batch:
                    take(snapshot)
        summary = summariser.summary()
        if not summary.gpus:
            raise GputopError(
                f"{file.name} holds no sample of any GPU yet. Check the command that writes it."
            )
    return make_report(file, judged(summary, args.budgets), overview)


def _print_text(report: Report, ascii_only: bool) -> None:
    width = min(160, max(40, shutil.get_terminal_size((100, 24)).columns))
    use_stand_ins(sys.stdout, ascii_only=ascii_only)
    print("\n".join(report_lines(report, width, colour=wants_colour())))
