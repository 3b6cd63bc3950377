"""The data from which html_page.js draws a report's charts."""

import datetime
from html import escape
from typing import Any

from gputop import states
from gputop.analysis.owners import Owner, bands
from gputop.formatting.secrets import mask
from gputop.formatting.text import clean
from gputop.formatting.units import format_pid
from gputop.model import Gpu, quantities
from gputop.output.report import Report
from gputop.output.report_owners import OwnerTrack
from gputop.output.report_track import CHARTED, Point, Track


def chart_data(report: Report) -> dict[str, Any]:
    """The charts' data, in seconds from the start. Labels are escaped, as plotly reads HTML in them."""
    start = report.overview.start
    moment = datetime.datetime.fromtimestamp(start).astimezone() if report.file.dated else None
    return {
        "timed": report.file.timed,
        "length": report.overview.end - start,
        "start": moment and moment.replace(tzinfo=datetime.timezone.utc).timestamp(),
        "zone": moment and f"UTC{moment.isoformat()[-6:]}",
        "panels": {field: "{0.label}, {0.unit}".format(quantities(Gpu)[field]) for field in CHARTED},
        "problems": states.PROBLEMS,
        "gpus": [_track_data(report, track) for track in report.overview.tracks()],
        "events": [
            {
                "at": round(mark.at - start, 3),
                "gpu": escape(report.label(mark.host, mark.event.gpu_index), quote=False),
                "text": escape(clean(report.describe(mark), 140), quote=False),
                "grave": mark.grave,
            }
            for mark in report.overview.events.marks()
        ],
    }


def _track_data(report: Report, track: Track) -> dict[str, Any]:
    start = report.overview.start
    return {
        "label": escape(report.label(track.host, track.index), quote=False),
        "spans": [
            [round(since - start, 3), round(since + length - start, 3), states.named(state).name]
            for length, since, state in track.spans()
        ],
        "owners": track.owners and _owner_data(track.owners, start),
        "lines": {
            field: [_point_data(point, start) for point in points]
            for field in CHARTED
            if (points := track.points(field))
        },
    }


def _owner_data(track: OwnerTrack, start: float) -> dict[str, Any] | None:
    """A point is [time] for a break, or its time and the MiB of each band: owners, others, unexplained."""
    owners = track.owners()
    if not owners:
        return None
    keys = [owner.key for owner in owners]
    return {
        "total": track.total_mib,
        "keys": keys,
        "names": [escape(name, quote=False) for name in _owner_names(owners)],
        "points": [
            [round(at - start, 3), *(() if used is None else map(round, bands(split, keys, used)))]
            for at, used, split in track.points()
        ],
    }


def _owner_names(owners: list[Owner]) -> list[str]:
    """Jobs of one name, such as a script that was run again, are told apart by a PID."""
    names = [clean(mask(str(owner)), 60) for owner in owners]
    return [
        f"{name} (PID {format_pid(owner.pid)})" if names.count(name) > 1 else name
        for name, owner in zip(names, owners, strict=True)
    ]


def _point_data(point: Point, start: float) -> list[float]:
    """[time] for a break, [time, reading], or [time, mean, samples, lowest, highest]."""
    figures = (point.mean, point.samples, point.low, point.high)[: (0, 1, 4)[min(point.samples, 2)]]
    return [round(point.at - start, 3), *(round(figure, 2) for figure in figures)]
