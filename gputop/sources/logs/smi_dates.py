"""When each of nvidia-smi's tables was printed. Its own date has no zone, which a script's `date` can add."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from gputop.sources.logs.times import LogTime, TimeReader, leading_time, states_its_zone, without_zone

_OWN_DATE = re.compile(r"[A-Z][a-z]{2} [A-Z][a-z]{2} +\d\d? \d\d:\d\d:\d\d \d{4}(?=\s*$)")
_ZONE_STEP_S = 900  # any two zones are a multiple of this apart
_SAME_MOMENT_S = 120  # nvidia-smi can take a minute to wake a node's GPUs
_JUST_ABOVE_S, _JUST_ABOVE_LINES = 10, 4


class DateLine(NamedTuple):
    """A time on a line outside the tables."""

    line: int
    text: str
    is_own: bool  # nvidia-smi printed it
    has_zone: bool


@dataclass
class TableDates:
    """The times around one table."""

    stamp: DateLine | None = None  # its own, or else the last one above it
    zoned_above: DateLine | None = None
    zoned_below: DateLine | None = None

    def add_above(self, date: DateLine) -> None:
        self.stamp = date
        if date.has_zone:
            self.zoned_above = date


def date_on(line: int, text: str) -> DateLine | None:
    """None unless the line is a time, or ends in the table's own date."""
    stamp, rest = leading_time(text)
    own = _OWN_DATE.search(text)
    if not own and (not stamp or rest.strip()):
        return None
    has_zone = states_its_zone(stamp)
    return (
        DateLine(line, own[0], True, False)
        if own and not has_zone
        else DateLine(line, stamp, False, has_zone)
    )


class TableClock:
    """Dates one host's tables, in order. `first` are its first few, since the zone may come late.

    A script may run `date` before the table, after it or just once. So that line only ever gives the zone,
    and only if it tells of the same moment as the table.
    """

    def __init__(self, times: TimeReader, first: list[TableDates]) -> None:
        self._times = times
        self._used_line = 0  # one that followed a table says nothing of the next
        shifts = (self._shift(dates, dates.zoned_above) for dates in first)
        self._shift_s = next((shift for shift in shifts if shift is not None), 0)  # from local time

    def time_of(self, dates: TableDates) -> LogTime | None:
        time = self._times.read(dates.stamp.text) if dates.stamp else None
        if not (time and dates.stamp and dates.stamp.is_own):
            return time
        for zoned in (dates.zoned_above, dates.zoned_below):
            if zoned and zoned.line > self._used_line and (shift := self._shift(dates, zoned)) is not None:
                self._shift_s, self._used_line = shift, zoned.line
                break
        return time._replace(unix=time.unix + self._shift_s)

    def _shift(self, dates: TableDates, zoned: DateLine | None) -> int | None:
        if not (zoned and dates.stamp and dates.stamp.is_own):
            return None
        texts = (dates.stamp.text, zoned.text, without_zone(zoned.text))
        local, true, shown = map(self._times.read, texts)
        if not (local and true and shown):
            return None
        shift = round((true.unix - local.unix) / _ZONE_STEP_S) * _ZONE_STEP_S
        if abs(shown.wall - local.wall) <= _SAME_MOMENT_S:
            return shift
        # `date -u` shows another hour, so only its place and its seconds tie it to the table.
        is_just_above = 0 < dates.stamp.line - zoned.line <= _JUST_ABOVE_LINES
        return shift if is_just_above and 0 <= local.unix + shift - int(true.unix) <= _JUST_ABOVE_S else None
