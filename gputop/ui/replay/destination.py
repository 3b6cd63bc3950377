"""Reads where someone has asked to go."""

import re
from datetime import datetime, timedelta

from gputop.errors import GputopError, UsageError
from gputop.formatting.units import parse_time
from gputop.recording.timeline import Moment, Timeline

EXAMPLES = "03:00, 2026-01-31 03:00, 90m from the start, or 50%"
_SHARE = re.compile(r"(\d{1,3}(?:\.\d+)?) ?%|0")
_CLOCK = re.compile(r"(?:(\d{4})-(\d\d?)-(\d\d?)[ T])?(\d\d?):(\d\d)(?::(\d\d))?")


def find(text: str, timeline: Timeline, here: Moment, *, dated: bool) -> Moment | None:
    if share := _SHARE.fullmatch(text):
        return timeline.nearest(timeline.length_s * float(share[1] or 0) / 100, here.host)
    clock = _CLOCK.fullmatch(text)
    if clock and not dated:
        raise GputopError("this log has no dates. Go to 90m from the start, or to 50%.")
    try:
        return _by_clock(clock, timeline, here) if clock else timeline.nearest(parse_time(text), here.host)
    except (ValueError, OverflowError):
        raise UsageError(f"{text!r} is not a place to go. Write it like {EXAMPLES}.") from None


def _by_clock(clock: re.Match[str], timeline: Timeline, here: Moment) -> Moment | None:
    """With no date it is the day on screen, or failing that the day after or before."""
    year, month, day, hour, minute, second = (int(part or 0) for part in clock.groups())
    start, now, end = (
        datetime.fromtimestamp(int(timeline.snapshot(moment or here).time))
        for moment in (timeline.nearest(0, here.host), here, timeline.nearest(timeline.length_s, here.host))
    )
    date = datetime(year, month, day) if clock[1] else now
    wanted = date.replace(hour=hour, minute=minute, second=second)
    earliest = start if clock[6] else start.replace(second=0)
    for days in (0,) if clock[1] else (0, 1, -1):
        if earliest <= (when := wanted + timedelta(days)) <= end:
            return timeline.at_time(when.timestamp(), here.host)
    raise GputopError(f"{clock[0]} is not in this file, which runs from {start} to {end}.")
