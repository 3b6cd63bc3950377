"""Times as nvidia-smi, `date`, PowerShell and spreadsheets write them.

dateutil's parser is not used. It takes 100 s for a million of nvidia-smi's timestamps, guesses the order of
01/02/2024, reads a bare `50` as a year, and refuses `2025-03-14_09-59-40` and Excel's `59:50.1`.
"""

import datetime
import functools
import re
import time
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from gputop.sources.logs.notes import LogError, Notes, quoted

DATE_ORDERS = ("day-first", "month-first")

_EPOCH = datetime.datetime(1970, 1, 1)
_NO_YEAR = 1972  # a leap year, so that every date fits
_SERIAL_OF_EPOCH = 25_569  # as spreadsheets count days
# Hours east of UTC. CST, CDT and IST are left out, since each names zones on several continents.
_ZONES = {
    name: hours
    for names, hours in (
        ("Z UTC GMT UT WET", 0), ("BST CET MET WEST WAT", 1), ("CEST MEST EET SAST CAT", 2),
        ("EEST MSK EAT IDT", 3), ("PKT", 5), ("WIB ICT", 7), ("HKT SGT AWST WITA", 8), ("JST KST WIT", 9),
        ("ACST", 9.5), ("AEST", 10), ("ACDT", 10.5), ("AEDT", 11), ("NZST", 12), ("NZDT", 13),
        ("NDT", -2.5), ("ADT BRT", -3), ("NST", -3.5), ("AST EDT", -4), ("EST", -5), ("MDT", -6),
        ("MST PDT", -7), ("PST AKDT", -8), ("AKST", -9), ("HST", -10),
    )
    for name in names.split()
}  # fmt: skip
_ZONE_IN_NAME = re.compile(r"(?i:utc|gmt)(?:[-+]\d\d?(?::?\d\d)?)?(?![a-z])|(?<=[\[(])[A-Z]{2,4}T(?=[\])])")
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH = rf"(?:{'|'.join(_MONTHS)})[a-z]*\.?"
_DATE = (
    r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}|\d{8}"
    rf"|\d\d?[ -]{_MONTH},?[ -]\d{{2,4}}|{_MONTH} +\d\d?(?:,? \d{{4}})?"
)
_TEXT = re.compile(
    rf"\[?(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +)?(?:(?P<date>{_DATE})(?:,? +|[T_-]))?"
    r"(?P<hour>\d\d?)(?::|(?<=[T_ ]\d\d)-?)(?P<minute>\d\d)"
    r"(?:(?::|(?<!:\d\d)-?)(?P<second>\d\d(?:\.\d+|,\d{3,9}(?=$|[-+Z]))?))?"
    r"(?: ?(?P<half>[ap])m\b)?"
    r"(?: ?(?P<zone>(?:UTC|GMT)?[-+]\d\d(?::?\d\d)?|Z\b|(?-i:UTC|MSK|WIB|WITA|[A-Z]{1,4}T)\b))?"
    r"(?: (?P<year>(?:19|20)\d\d)\b(?! ?M))?\]?",
    re.IGNORECASE,
)
_is_second = re.compile(r"[0-5]\d(?:\.\d+)?").fullmatch
_UNIX = re.compile(r"[12]\d{9}(?:\.\d+|\d{3})?\b")
_MINUTES = re.compile(r"(\d\d):(\d\d[.,]\d+)")  # all that Excel shows, and saves, of nvidia-smi's timestamp
_AFTER_TIME = re.compile(r"^ *[,;|:\t]?[ =*]*(?:-{2,}$)?")
_NUMBER = re.compile(r"\d{1,20}(?:[.,]\d+)?")
_YEAR_LAST = re.compile(r"(?<![\d/.-])(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)(?!\d)")


class LogTime(NamedTuple):
    """A time in a log. Its two counts of seconds part at a change to summer time."""

    unix: float
    wall: float  # what the clock on the wall showed


def leading_time(line: str) -> tuple[str, str]:
    """The time that a script put at the start of a line, if any, and the rest of the line."""
    text = line.lstrip("#=-* \t")
    match = _TEXT.match(text) or _UNIX.match(text)
    if not match:
        return "", line
    return match[0], _AFTER_TIME.sub("", text[match.end() :])


def states_its_zone(text: str) -> bool:
    """Whether this is a whole date and time, with a zone."""
    match = _TEXT.fullmatch(text)
    return bool(match and match["zone"] and match["second"] and match["date"] and re.search(r"\d{4}", text))


def without_zone(text: str) -> str:
    """A time that states its zone, as a clock in that zone showed it."""
    match = _TEXT.fullmatch(text)
    assert match
    return text[: match.start("zone")].rstrip() + text[match.end("zone") :]


def zone_in_name(name: str) -> str:
    """The zone in a column's name, such as `time_utc` or `Time (PST)`, or else an empty string."""
    return match[0].upper() if (match := _ZONE_IN_NAME.search(name)) else ""


def find_date_order(texts: Iterable[str]) -> str | None:
    """Whether dates like 01/02/2024 have the day first. None if nothing in `texts` tells."""
    last = None
    for text in texts:
        if match := _YEAR_LAST.search(text):
            first, second = int(match[1]), int(match[3])
            if first > 12 or match[2] == "." or last == (first - 1, second):
                return "day-first"
            if second > 12 or last == (first, second - 1):
                return "month-first"
            last = first, second
    return None


class TimeReader:
    """Reads one column of times. `samples` are its first cells; `unit_s` and `zone` are its header's."""

    def __init__(
        self,
        samples: Sequence[str],
        date_order: Callable[[], str | None],
        notes: Notes,
        unit_s: float | None = None,
        zone: str = "",
    ) -> None:
        self._date_order, self._notes, self._zone = functools.cache(date_order), notes, zone
        self._minute, self._base = ("", ""), LogTime(0.0, 0.0)
        self._unit_s, self._origin_s = unit_s or 1, 0.0
        self.dated = True
        self.period_s = 0  # after which an undated clock starts again
        self.resolution_s = 0
        self.read: Callable[[str], LogTime | None] = self._read_text
        texts = [text.strip() for text in samples]
        if matches := [match for text in texts if (match := _TEXT.fullmatch(text))]:
            self.dated = any(m["year"] or re.search(r"\d\D+\d|\d{8}", m["date"] or "") for m in matches)
            self.period_s = 0 if matches[0]["date"] else 86_400
            self.resolution_s = 0 if any(match["second"] for match in matches) else 60
        elif any(map(_MINUTES.fullmatch, texts)):
            self.read, self.dated, self.period_s = self._read_minutes, False, 3600
        elif numbers := [float(text.replace(",", ".")) for text in texts if _NUMBER.fullmatch(text)]:
            self._learn_numbers(numbers, unit_s)

    def _learn_numbers(self, numbers: list[float], unit_s: float | None) -> None:
        self.read = self._read_number
        first = numbers[0]
        if unit_s and first * unit_s < 5e8:
            self.dated = False
        elif 1.99e13 < first < 2.1e13:
            self.read = lambda text: self._read_text(f"{text.strip()[:8]}T{text.strip()[8:]}")
        elif first > 5e8:
            self._unit_s = next(unit for unit in (1, 1e-3, 1e-6, 1e-9, 1e-12) if first * unit < 1e11)
        elif 36_000 < first < 73_000 and numbers[-1] - first < len(numbers) / 20:
            self._unit_s, self._origin_s = 86_400, _SERIAL_OF_EPOCH * 86_400
        else:
            self.dated = False

    def _read_number(self, text: str) -> LogTime | None:
        if not _NUMBER.fullmatch(text := text.strip()):
            return None
        seconds = float(text.replace(",", ".")) * self._unit_s - self._origin_s
        if not (5e8 if self.dated else 0) <= seconds < 1e10:
            return None
        if self._origin_s:
            return self._in_zone(round(seconds, 3), self._zone)
        return LogTime(seconds, seconds)

    def _read_minutes(self, text: str) -> LogTime | None:
        match = _MINUTES.fullmatch(text.strip())
        if not match:
            return None
        seconds = int(match[1]) * 60 + float(match[2].replace(",", "."))
        return LogTime(seconds, seconds)

    def _read_text(self, text: str) -> LogTime | None:
        before, _, rest = text.rpartition(":")
        second, _, after = rest.partition(" ")  # `date` puts the zone and the year last
        if (minute := (before, after)) == self._minute and _is_second(second):
            seconds = float(second)
            return LogTime(self._base.unix + seconds, self._base.wall + seconds)
        match = _TEXT.fullmatch(text.strip())
        if not match or (not match["date"] and not self.period_s):
            return None
        seconds = float((match["second"] or "0").replace(",", "."))
        base = self._start_of_minute(match)
        if base is None or seconds >= 61:
            return None
        if second == match["second"]:
            self._minute, self._base = minute, base
        return LogTime(base.unix + seconds, base.wall + seconds)

    def _start_of_minute(self, match: re.Match[str]) -> LogTime | None:
        hour, minute, zone = int(match["hour"]), int(match["minute"]), (match["zone"] or self._zone).upper()
        if match["half"]:
            hour = hour % 12 + (12 if match["half"] in "pP" else 0)
        day = _midnight(match["date"], match["year"], self._date_order) if match["date"] else 0
        if day is None or hour > 23 or minute > 59:
            return None
        wall = day + hour * 3600 + minute * 60
        return self._in_zone(wall, zone) if self.dated else LogTime(wall, wall)

    def _in_zone(self, wall: float, zone: str) -> LogTime:
        if (offset := _offset_s(zone)) is not None:
            return LogTime(wall - offset, wall - offset)
        if zone:
            self._notes.say(
                f"The zone {zone} is not one that gputop can place, so it is taken as local. Set TZ."
            )
        minute = wall // 60 * 60
        return LogTime(wall - minute + (_EPOCH + datetime.timedelta(seconds=minute)).timestamp(), wall)


def _offset_s(zone: str) -> float | None:
    """Seconds east of UTC, if the zone's name or number tells."""
    if offset := re.search(r"([-+])(\d\d?)(?::?(\d\d))?$", zone):
        return int(offset[1] + "1") * (int(offset[2]) * 3600 + int(offset[3] or 0) * 60)
    if zone in time.tzname and zone not in ("UTC", "GMT"):
        return -time.timezone if zone == time.tzname[0] else -time.altzone
    return _ZONES[zone] * 3600 if zone in _ZONES else None


@functools.lru_cache(maxsize=16)
def _midnight(date: str, late_year: str | None, date_order: Callable[[], str | None]) -> float | None:
    numbers = [int(number) for number in re.findall(r"\d+", date)]
    if name := re.search("[a-z]{3}", date.lower()):
        day, month = numbers[0], _MONTHS.index(name[0]) + 1
        year = numbers[1] if len(numbers) > 1 else int(late_year or _NO_YEAR)
    elif len(numbers) == 1:
        year, month, day = int(date[:4]), int(date[4:6]), int(date[6:])
    elif numbers[0] > 31:
        year, month, day = numbers
    else:
        day, month, year = numbers
        if day != month and not date_order():
            raise LogError(
                f"the date {quoted(date)} may have the day or the month first. "
                "Add --dates day-first or --dates month-first."
            )
        if day != month and date_order() == "month-first":
            day, month = month, day
    if year < 100:
        year += 2000
    try:
        return (datetime.datetime(year, month, day) - _EPOCH).total_seconds() if 1971 < year < 2200 else None
    except ValueError:
        return None
