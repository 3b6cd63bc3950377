"""Reads where someone has asked to go."""

import contextlib
import re
from datetime import date, datetime, timedelta
from datetime import time as ClockTime

from gputop.errors import GputopError, UsageError
from gputop.formatting.units import format_moment, parse_time
from gputop.recording.period import parse_when
from gputop.recording.timeline import Moment, Timeline

EXAMPLES = "03:00, 2026-01-31 03:00, 90m from the start, or 50%"
_SHARE = re.compile(r"(\d{1,3}(?:\.\d+)?) ?%|0")


def find(text: str, timeline: Timeline, here: Moment, *, dated: bool) -> Moment | None:
    """It takes what --since takes, except that a bare `90m` counts from the start."""
    if share := _SHARE.fullmatch(text):
        return timeline.nearest(timeline.length_s * float(share[1] or 0) / 100, here.host)
    with contextlib.suppress(UsageError):
        return timeline.nearest(parse_time(text), here.host)
    try:
        when = parse_when(text)
    except UsageError:
        raise UsageError(f"{text!r} is not a place to go. Write it like {EXAMPLES}.") from None
    if not dated:
        raise GputopError("this log has no dates. Go to 90m from the start, or to 50%.")
    start, now, end = (
        timeline.snapshot(moment or here).time
        for moment in (timeline.nearest(0, here.host), here, timeline.nearest(timeline.length_s, here.host))
    )
    for wanted in _on_nearby_days(when, now) if isinstance(when, ClockTime) else [when]:
        if start - start % 60 <= wanted <= end:  # the minute in which it starts is in the file
            return timeline.at_time(wanted, here.host)
    raise GputopError(
        f"{text} is not in this file, which runs from {format_moment(start)} to {format_moment(end)}."
    )


def _on_nearby_days(clock: ClockTime, now: float) -> list[float]:
    """On the day on screen, the day after and the day before."""
    today = date.fromtimestamp(now)
    return [datetime.combine(today + timedelta(days), clock).timestamp() for days in (0, 1, -1)]
