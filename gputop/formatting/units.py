"""Times, sizes and readings, as people type and read them."""

import re
import time

from gputop.errors import UsageError
from gputop.model import FIRST_GROUP_KEY

UNKNOWN = "–"
_SECONDS = {"w": 604_800, "d": 86400, "h": 3600, "m": 60, "s": 1, "": 1}  # in the order of writing
TIME_UNITS = "".join(_SECONDS)
_SHORTEST_INTERVAL_S, _LONGEST_INTERVAL_S = 0.1, 86400
_MIB = {"M": 1, "G": 2**10, "T": 2**20}
_KWH_J = 3.6e6
_NUMBER = r"(\d{1,12}(?:\.\d*)?|\.\d+) ?"
_TIME = _NUMBER + "|" + "".join(f"(?:{_NUMBER}{unit})?" for unit in TIME_UNITS)


def parse_time(text: str) -> float:
    """The seconds in a time such as `90`, `90s`, `10m`, `1h30m` or `7d`."""
    is_time = re.fullmatch(_TIME, text.strip())
    parts = re.findall(_NUMBER + f"([{TIME_UNITS}]?)", text) if is_time else []
    if (seconds := sum(float(number) * _SECONDS[unit] for number, unit in parts)) <= 0:
        raise UsageError(f"{text!r} is not a time above zero. Write it like 90, 90s, 10m or 2h.")
    return seconds


def parse_interval(text: str) -> float:
    """A time between samples, in seconds."""
    seconds = parse_time(text)
    if seconds < _SHORTEST_INTERVAL_S:
        raise UsageError(
            f"{text} is too short: the driver has nothing new. Use {_SHORTEST_INTERVAL_S} or more."
        )
    if seconds > _LONGEST_INTERVAL_S:
        raise UsageError(f"{text} is too long. Use 1d or less.")
    return seconds


def parse_size(text: str) -> float:
    """The MiB in a size such as `20G` or `512M`."""
    match = re.fullmatch(_NUMBER + "([MGT])(?:I?B)?", text.strip().upper())
    if not match or float(match[1]) <= 0:
        raise UsageError(f"{text!r} is not a size above zero. Write it like 20G or 512M.")
    return float(match[1]) * _MIB[match[2]]


def format_time(seconds: float) -> str:
    """A span in at most six characters: `40s`, `12m`, `4h12m`, `6d`."""
    minutes, second = divmod(max(0, int(seconds)), 60)
    hours, minute = divmod(minutes, 60)
    if hours >= 48:
        return f"{hours // 24}d"
    if hours:
        return f"{hours}h{minute:02}m" if minute else f"{hours}h"
    return f"{minute}m" if minute else f"{second}s"


def format_moment(at: float) -> str:
    """A Unix time in the local zone: `2026-01-31 03:00:00`."""
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(at))


def format_recent_moment(at: float) -> str:
    """The same without its year: `Jan 31 03:00:00`."""
    return time.strftime("%b %d %H:%M:%S", time.localtime(at))


def format_reading(value: float | None, unit: str = "", decimals: int = 0) -> str:
    """A reading with its unit: `616 W`, `96%`, `68°C`, `71,200 MiB`, or a dash for unknown."""
    if value is None:
        return UNKNOWN
    number = f"{value:.{decimals}f}" if unit == "MHz" else f"{value:,.{decimals}f}"
    return number + unit if unit in ("", "%", "°C") else f"{number} {unit}"


def format_share(share: float) -> str:
    """A fraction as a percentage, rounded down, so that only the whole is `100%`: `98.9%`, `0%`."""
    return f"{int(share * 1000 + 1e-9) / 10:g}%"


def format_pid(pid: int) -> str:
    return str(pid) if pid < FIRST_GROUP_KEY else UNKNOWN


def format_power(watts: float) -> str:
    return f"{watts / 1000:,.1f} kW" if watts >= 1000 else f"{watts:.0f} W"


def format_watt_hours(joules: float | None) -> str:
    """An energy in Wh, or in kWh from 1 kWh up."""
    if joules is not None and joules >= _KWH_J:
        return format_reading(joules / _KWH_J, "kWh", 2)
    return format_reading(joules and joules / 3600, "Wh", 1 if (joules or 0) >= 3600 else 3)


def format_energy(joules: float) -> str:
    """An energy in J and Wh, or only in kWh from 1 kWh up."""
    return format_watt_hours(joules) if joules >= _KWH_J else f"{joules:,.0f} J ({format_watt_hours(joules)})"


def parse_gpu_count(text: str) -> int:
    if not (number := whole_number(text, digits=4)):
        raise UsageError(f"{text!r} is not a number of GPUs. Give 1 or more.")
    return number


def whole_number(text: str | None, digits: int = 9) -> int | None:
    """The number that `text` is, if it has nothing but ASCII digits, and no more than so many."""
    return int(text) if text and text.isascii() and text.isdigit() and len(text) <= digits else None
