"""Who used what, as a text table and as CSV."""

import csv
import textwrap
from collections.abc import Iterator, Sequence
from typing import IO

from gputop import states
from gputop.analysis.usage import UsageRow
from gputop.formatting.text import aligned, clean, count
from gputop.formatting.units import UNKNOWN, format_reading, format_watt_hours
from gputop.output.csv_rows import as_text
from gputop.output.report import Report
from gputop.output.summary import at_least

ROWS_SHOWN = 200
_NAME_LENGTH = 40
_SHORTEST_COMMAND = 24


def usage_notes(report: Report) -> Iterator[str]:
    rows = report.usage or ()
    yield "A shared GPU's time and energy are split evenly among those on it."
    if report.user is None and report.job is None:
        yield "With what nobody held, the rows add up to the whole."
    if any(row.held is None for row in rows):
        yield "(unknown) is time for which the file does not say who held the GPU."
    if at_least(*report.summary.gpus):
        yield "The energy of a GPU while it was lost is unknown, and left out."
    if report.job is None and (gap_s := sum(gpu.gap_s or 0 for gpu in report.summary.gpus)):
        yield f"{_hours(gap_s, rows)} GPU-hours have no samples, and count for no one."
    if len(rows) > ROWS_SHOWN:
        yield f"--json and --csv list {count(len(rows) - ROWS_SHOWN, 'smaller row')} too."


def usage_table(report: Report) -> tuple[list[str], list[list[str]]]:
    """Headings and rows of plain text: the largest rows, and the total of them all."""
    rows = report.usage or ()
    shown = _states(rows)

    def figures(some: Sequence[UsageRow]) -> list[str]:
        by_state = (sum(row.seconds_by_state.get(state, 0) for row in some) for state in shown)
        spells = (sum(row.gpu_seconds for row in some), *by_state)
        joules = [row.energy_j for row in some if row.energy_j is not None]
        return [
            *(_hours(seconds, rows) for seconds in spells),
            format_watt_hours(sum(joules) if joules else None),
        ]

    table = [
        [*_names(row, report), *figures([row]), format_reading(row.memory_peak_mib, "MiB")]
        + ([row.label or ""] if report.by_job else [])
        for row in rows[:ROWS_SHOWN]
    ]
    if len(rows) > 1:
        blank = [""] if report.by_job else []
        table.append(["Total", *blank, *figures(rows), "", *blank])
    names, last = (["Job", "User"], ["What"]) if report.by_job else (["User"], [])
    return [*names, "GPU-hours", *shown, "Energy", "Peak memory", *last], table


def usage_lines(report: Report, width: int) -> Iterator[str]:
    headings, table = usage_table(report)
    if not table:
        yield f"{clean(report.user or 'Nobody', _NAME_LENGTH)} held {'no' if report.user else 'a'} GPU."
        return
    rows, fixed = [headings, *table], len(headings) - report.by_job
    starts = ["  ".join(cells) for cells in aligned([row[:fixed] for row in rows], range(1 + report.by_job))]
    room = max(_SHORTEST_COMMAND, width - len(starts[0]) - 2)
    for start, row in zip(starts, rows, strict=True):
        yield "  ".join([start, *(clean(command, room) for command in row[fixed:])]).rstrip()
    yield ""
    yield from textwrap.wrap(" ".join(usage_notes(report)), width, break_on_hyphens=False)


def write_usage_csv(rows: Sequence[UsageRow], file: IO[str]) -> None:
    shown = dict.fromkeys([*states.STATES, *_states(rows)])
    write = csv.writer(file, lineterminator="\n").writerow
    figures = ("energy_j", "memory_peak_mib", "held", "host", "label")
    write(("user", "job", "gpu_seconds", *figures, *(as_text(f"{state}_s") for state in shown)))
    for row in rows:
        held = None if row.held is None else str(row.held).lower()
        write(
            (
                *(as_text(row.user), as_text(row.job), row.gpu_seconds, row.energy_j, row.memory_peak_mib),
                *(held, as_text(row.host), as_text(row.label)),
                *(row.seconds_by_state.get(state, 0) for state in shown),
            )
        )


def _hours(seconds: float, rows: Sequence[UsageRow]) -> str:
    """With enough decimals for the largest row, so that a short recording is no table of zeros."""
    top = rows[0].gpu_seconds if rows else 0
    return format_reading(seconds / 3600, "", 1 if top > 36e3 else 2 if top > 360 else 4) if seconds else "0"


def _states(rows: Sequence[UsageRow]) -> list[str]:
    """The states that occur, with work first."""
    found = {state for row in rows for state in row.seconds_by_state}
    order = dict.fromkeys([states.BUSY, states.LIGHT, *states.STATES, *sorted(found)])
    return [state for state in order if state in found]


def _names(row: UsageRow, report: Report) -> list[str]:
    if not row.held:
        name = "(unknown)" if row.held is None else "(nobody)"
        return [name, ""] if report.by_job else [name]
    user = clean(row.user or UNKNOWN, _NAME_LENGTH)
    job = " ".join(filter(None, [row.host and report.label(row.host, None), row.job or UNKNOWN]))
    return [clean(job, 2 * _NAME_LENGTH), user] if report.by_job else [user]
