"""A report for the terminal."""

from collections.abc import Iterator

from gputop.formatting.text import clean, count
from gputop.model import Gpu, quantities
from gputop.output.charts import Series, line_chart
from gputop.output.report import Report
from gputop.output.report_overview import CHARTED, Point, Track, thin
from gputop.output.summary import summary_lines

_COLOURS = {"memory_used_mib": "magenta", "power_w": "yellow", "utilization": "green"}
_CHARTS_A_GPU = 3
_CHARTED_GPUS = 16
_EVENTS_SHOWN = 10
_HEIGHT = 9
_MARGIN = 9  # the frame and the widest label
_DAY_S = 86_400


def report_lines(report: Report, width: int, *, colour: bool) -> Iterator[str]:
    yield f"{report.file.name}: {', '.join(report.facts())}"
    yield ""
    yield from summary_lines(report.summary, width)
    yield from _event_lines(report, width)
    tracks = report.overview.tracks()[:_CHARTED_GPUS]
    if report.overview.end <= report.overview.start:
        return
    for track in tracks:
        lines = {field: points for field in CHARTED if (points := track.points(field))}
        fields = list(lines)[:_CHARTS_A_GPU]
        # Several GPUs get a row each, to be compared at a glance.
        across = max(1, len(fields)) if len(tracks) > 1 and width >= 78 else 1
        each = width // across
        charts = [_chart(report, track, f, lines[f], each - (across > 1), colour) for f in fields]
        for start in range(0, len(charts), across):
            yield ""
            yield from (" ".join(row).rstrip() for row in zip(*charts[start : start + across], strict=True))
    if (left_out := len(report.summary.gpus) - len(tracks)) > 0:
        yield ""
        yield f"No charts for {count(left_out, 'more GPU')}. Choose which to see with --gpu."


def _event_lines(report: Report, width: int) -> Iterator[str]:
    grave = [mark for mark in report.overview.marks() if mark.grave]
    if grave:
        yield ""
        yield "Problems and locks"
    for mark in grave[:_EVENTS_SHOWN]:
        yield clean(f"  {report.when(mark.at)}  {report.describe(mark)}", max(width, 160))
    if len(grave) > _EVENTS_SHOWN:
        yield "  and later ones, which --html lists"


def _chart(
    report: Report, track: Track, field: str, points: list[Point], width: int, colour: bool
) -> list[str]:
    quantity = quantities(Gpu)[field]
    start, end = report.overview.start, report.overview.end
    points = thin(points, 4 * width)
    values = [value for _, value in points if value is not None]
    low, high = min(0, *values), 100 if quantity.unit == "%" else max(1, *values)
    line = Series(
        [at - start for at, _ in points], [value for _, value in points], _COLOURS.get(field, "cyan")
    )
    chart = line_chart(
        [line],
        width,
        _HEIGHT,
        x_range=(0, end - start),
        y_range=(low, high),
        x_ticks=_time_ticks(report, width - _MARGIN),
        y_ticks={value: f"{value:>{7 if width > 60 else 1},.0f}" for value in (low, high)},
        colour=colour,
    )
    title = f"{report.label(track.host, track.index)} {quantity.label}, {quantity.unit}"
    return [clean(title, width).ljust(width), *chart]


def _time_ticks(report: Report, width: int) -> dict[float, str]:
    start, span = report.overview.start, report.overview.end - report.overview.start
    form = "%b %d %H:%M" if span > _DAY_S else "%H:%M" if span > 1200 else "%H:%M:%S"
    room = len(report.when(start + span, form)) + 3
    steps = min(6, int(width / room / 1.5))
    ticks = (
        [span * step / steps for step in range(steps + 1)]
        if steps
        else [0, span][: 1 + (width >= 2 * (room - 3))]
    )
    return {tick: report.when(start + tick, form) for tick in ticks}
