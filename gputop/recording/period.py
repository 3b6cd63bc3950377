"""The part of a file that `--since` and `--until` choose. Times are local unless they give a zone."""

import math
import re
import time
from collections.abc import Iterable, Iterator
from datetime import date, datetime, timedelta, timezone, tzinfo
from datetime import time as ClockTime
from typing import NamedTuple

from gputop.errors import UsageError
from gputop.formatting.units import TIME_UNITS, parse_time
from gputop.model import Gpu, Process, Snapshot, changed

WHEN_EXAMPLES = "03:00, yesterday, 'yesterday 18:00', 2026-01-31, '2026-01-31 03:00', or 2h for two hours ago"
_DAYS_AGO = {"today": 0, "yesterday": 1}
_DAY_AND_CLOCK = re.compile(
    r"(today|yesterday|\d{4}-\d\d?-\d\d?)?[ t]?"
    r"(?:(\d\d?):(\d\d)(?::(\d\d)(?:\.(\d+))?)? ?([a-z]+|[-+]\d\d:?\d\d)?)?"
)
_UNIT_WORD = re.compile(r"(?<=\d) ?(second|minute|hour|day|week)s? ?")
_TWELVE_HOUR = re.compile(r"(?<![\d:.-])(0?[1-9]|1[0-2])((?::\d\d){0,2}) ?([ap])m\b")
When = float | ClockTime  # Unix seconds, or a time of day whose date the file has to settle


def parse_when(text: str) -> When:
    words = " ".join(text.lower().split())
    if words == "now":
        return time.time()
    try:
        span = _UNIT_WORD.sub(lambda unit: unit[1][0], words.removesuffix(" ago"))
        if re.fullmatch(rf"([\d.]+ ?[{TIME_UNITS}])+", span):
            return time.time() - parse_time(span)
        if words and (match := _DAY_AND_CLOCK.fullmatch(_TWELVE_HOUR.sub(_on_24_hours, words))):
            day, hour, minute, second, fraction, zone = match.groups()
            microsecond = int((fraction or "").ljust(6, "0")[:6])
            offset = _parse_zone(zone.upper()) if zone else None
            clock = ClockTime(int(hour or 0), int(minute or 0), int(second or 0), microsecond, offset)
            return clock if day is None else _on(_parse_day(day), clock)
    except (ValueError, OverflowError, OSError):
        pass
    raise UsageError(f"{text!r} is not a time. Write it like {WHEN_EXAMPLES}.")


def _on_24_hours(clock: re.Match[str]) -> str:
    """`3pm` as `15:00`."""
    hour, rest, half = clock.groups()
    return f"{int(hour) % 12 + (12 if half == 'p' else 0)}{rest or ':00'}"


def _parse_zone(text: str) -> tzinfo | None:
    """An offset, UTC, or a name of the local zone, which tells apart the two hours that share their times."""
    seconds_west = {time.tzname[1]: time.altzone, time.tzname[0]: time.timezone, "UTC": 0}
    if text in seconds_west:
        return timezone(timedelta(seconds=-seconds_west[text]))
    return datetime.strptime(text, "%z").tzinfo


def _parse_day(text: str) -> date:
    if text in _DAYS_AGO:
        return date.today() - timedelta(_DAYS_AGO[text])
    return date(*map(int, text.split("-")))


def _on(day: date, clock: ClockTime) -> float:
    return datetime.combine(day, clock).timestamp()


class Period(NamedTuple):
    """The values of --since and --until, as they were given."""

    since: When = -math.inf
    until: When = math.inf

    def settle(self, start: float, end: float) -> tuple[float, float]:
        """Both ends in Unix seconds, for a file that runs from `start` to `end`."""
        since, until = self
        if isinstance(since, ClockTime):
            limit = end if isinstance(until, ClockTime) else max(start, min(end, until))
            since = _nearest(since, start, limit)
        if isinstance(until, ClockTime):
            until = _nearest(until, start, end) if since < start - 86_400 else _around(until, since)[1]
        if until < since:
            raise UsageError("--until is earlier than --since. Swap them.")
        if until == since and (moment := datetime.fromtimestamp(since)).time() == ClockTime():
            raise UsageError(
                "--since and --until name the same midnight. "
                f"For that whole day, give --until {moment.date() + timedelta(1)}."
            )
        return since, until


EVERYTHING = Period()


def _around(clock: ClockTime, moment: float) -> tuple[float, float]:
    """The last time that the clock showed this, up to `moment`, and the next."""
    times = [_on(date.fromtimestamp(moment) + timedelta(days), clock) for days in range(-2, 3)]
    return max(at for at in times if at <= moment), min(at for at in times if at > moment)


def _nearest(clock: ClockTime, start: float, end: float) -> float:
    """The last time in the file that the clock showed this, or else the nearest outside it."""
    earlier, later = _around(clock, end)
    return earlier if start - earlier <= later - end else later


def within(snapshots: Iterable[Snapshot], since: float, until: float) -> Iterator[Snapshot]:
    """The snapshots of that time, both ends included."""
    return (snapshot for snapshot in snapshots if since <= snapshot.time <= until)


def without_earlier_peaks(snapshots: Iterable[Snapshot]) -> Iterator[Snapshot]:
    """The snapshots without the peaks that their processes had reached before the first of them."""
    peaks: dict[tuple[str, int], _EarlierPeaks] = {}
    for snapshot in snapshots:
        gpus = []
        for gpu in snapshot.gpus:
            if (key := (snapshot.host, gpu.index)) not in peaks:
                peaks[key] = _EarlierPeaks(gpu)
            gpus.append(peaks[key].remove(gpu))
        yield changed(snapshot, gpus=tuple(gpus))


class _EarlierPeaks:
    """The peaks that a GPU's processes had reached when the period began."""

    def __init__(self, first: Gpu) -> None:
        self._peaks = {(process.pid, process.memory_peak_mib) for process in first.processes}
        self._given: tuple[Process, ...] = ()
        self._result: tuple[Process, ...] = ()

    def remove(self, gpu: Gpu) -> Gpu:
        if gpu.processes is not self._given:
            self._given = gpu.processes
            self._result = tuple(
                changed(one, memory_peak_mib=None) if (one.pid, one.memory_peak_mib) in self._peaks else one
                for one in gpu.processes
            )
        return changed(gpu, processes=self._result)
