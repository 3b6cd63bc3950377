"""A report for the terminal."""

import textwrap
from collections.abc import Iterator

from gputop.formatting.text import clean, count
from gputop.model import Gpu, quantities
from gputop.output.charts import Series, line_chart
from gputop.output.report import Report
from gputop.output.report_problems import LOCKS
from gputop.output.report_track import CHARTED, Track
from gputop.output.report_usage import usage_lines
from gputop.output.summary import summary_lines

_COLOURS = {"memory_used_mib": "magenta", "power_w": "yellow", "utilization": "green"}
_CHARTS_A_GPU = 3
_CHARTED_GPUS = 16
_PLACES_SHOWN = 3
_LONGEST_EVENT = 800
_HEIGHT = 9
_ROWS = _HEIGHT - 3  # within the frame
_RANGE_MARK = "·"
_MARGIN = 9  # the frame and the widest label
_DAY_S = 86_400


def report_lines(report: Report, width: int, *, colour: bool, only_usage: bool = False) -> Iterator[str]:
    yield f"{report.file.name}: {', '.join(report.facts())}"
    for note in () if only_usage else report.scope():
        yield from textwrap.wrap(note, width)
    if report.usage is not None:
        yield ""
        yield from usage_lines(report, width)
    if not only_usage:
        yield ""
        yield from summary_lines(report.summary, width)
        yield from _chart_lines(report, width, colour)
        yield from _problem_lines(report, width)  # last, so that they stay on the screen


def _chart_lines(report: Report, width: int, colour: bool) -> Iterator[str]:
    tracks = report.overview.tracks()[:_CHARTED_GPUS]
    if report.overview.end <= report.overview.start:
        return
    if max(gpu.samples for gpu in report.summary.gpus) > width // _CHARTS_A_GPU:
        yield ""
        yield f"Lines are means, and {_RANGE_MARK} marks the lowest and highest samples."
    for track in tracks:
        fields = [field for field in CHARTED if track.has(field)][:_CHARTS_A_GPU]
        # Several GPUs get a row each, to be compared at a glance.
        across = max(1, len(fields)) if len(tracks) > 1 and width >= 78 else 1
        each = width // across
        label = report.label(track.host, track.index)
        titles = [f"{q.label}, {q.unit}" for q in map(quantities(Gpu).__getitem__, fields)]
        # A host's name may leave no room in each title, and then heads the row.
        is_roomy = all(len(label) + len(title) + 2 <= each for title in titles)
        charts = [
            _chart(
                report, track, field, f"{label} {title}" if is_roomy else title, each - (across > 1), colour
            )
            for field, title in zip(fields, titles, strict=True)
        ]
        for start in range(0, len(charts), across):
            yield from [""] if is_roomy else ["", label]
            yield from (" ".join(row).rstrip() for row in zip(*charts[start : start + across], strict=True))
    if (left_out := len(report.summary.gpus) - len(tracks)) > 0:
        yield ""
        yield f"No charts for {count(left_out, 'more GPU')}. Choose which to see with --gpu."


def _problem_lines(report: Report, width: int) -> Iterator[str]:
    if groups := report.overview.events.groups():
        yield ""
        yield "Problems and locks, worst first"
    for group in groups:
        yield f"  {group.name}: {report.extent(group)}"
        for repeats in report.worst_places(group, 1 if group.name == LOCKS else _PLACES_SHOWN):
            first = repeats.first
            text = clean(f"{report.when(first.at)}  {report.describe(first)}", _LONGEST_EVENT)
            yield from textwrap.wrap(
                text,
                max(width, 160),  # one line for grep, where that is not absurd
                initial_indent=" " * 4,
                subsequent_indent=" " * 6,
                break_on_hyphens=False,
            )
            if more := repeats.times - 1:
                yield f"      and {count(more, 'more time')}, until {report.when(repeats.last_at)}"


def _chart(report: Report, track: Track, field: str, title: str, width: int, colour: bool) -> list[str]:
    quantity = quantities(Gpu)[field]
    start, end = report.overview.start, report.overview.end
    points = track.points(field, (end - start) / (width - _MARGIN))
    known = [point for point in points if point.samples]
    low = min(0, *(point.low for point in known))
    high = 100 if quantity.unit == "%" else max(1, *(point.high for point in known))
    hue, row = _COLOURS.get(field, "cyan"), (high - low) / _ROWS
    line = Series([p.at - start for p in points], [p.mean if p.samples else None for p in points], hue)
    ends = [(p.at - start, value) for p in known for value in (p.low, p.high) if abs(value - p.mean) > row]
    spread = Series([at for at, _ in ends], [value for _, value in ends], hue, _RANGE_MARK)
    chart = line_chart(
        [spread, line],
        width,
        _HEIGHT,
        x_range=(0, end - start),
        y_range=(low, high),
        x_ticks=_time_ticks(report, width - _MARGIN),
        y_ticks={value: f"{value:>{7 if width > 60 else 1},.0f}" for value in (low, high)},
        colour=colour,
    )
    return [clean(title, width).ljust(width), *chart]


def _time_ticks(report: Report, width: int) -> dict[float, str]:
    start, span = report.overview.start, report.overview.end - report.overview.start
    form = "%b %d %H:%M" if span > _DAY_S else "%H:%M" if span > 1200 else "%H:%M:%S"
    if span > 2 * _DAY_S and width < 2 * len(report.when(start, form)):
        form = "%b %d"  # so that both ends have a label
    room = len(report.when(start + span, form)) + 3
    steps = min(6, int(width / room / 1.5))
    ticks = (
        [span * step / steps for step in range(steps + 1)]
        if steps
        else [0, span][: 1 + (width >= 2 * (room - 3))]
    )
    return {tick: report.when(start + tick, form) for tick in ticks}
