"""Readings as nvidia-smi and spreadsheets write them: `126.96 W`, `126,96`, `81.559`, `[N/A]`."""

import re
from collections.abc import Callable, Iterable
from typing import Any

from gputop.formatting.text import clean
from gputop.model import THROTTLE_REASONS, Gpu, quantities, throttle_reasons
from gputop.sources.logs.columns import MEMORY_FREE, THROTTLE_FLAG, UNITS, LogColumn, normalised
from gputop.sources.logs.notes import LogError, quoted

PROCESS_KINDS = {"C": "compute", "G": "graphics", "C+G": "compute+graphics", "M": "mps", "M+C": "mps"}
_ABSENT = re.compile(
    r"\[.*\]|[-–—]*|#?n/?a|nan|null|none|not supported|unknown( error)?|err!|gpu (is lost|requires reset)"
)
_NUMBER = re.compile(r"([-+]?\d(?:[\d.,' ]*\d)?(?:e[-+]?\d+)?) ?(\D*)")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,' ])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?")
_DECIMAL = re.compile(r"\d([.,])(?:\d{1,2}|\d{4,})(?![\d.,])")
_BARE = re.compile(r"\s*\d{1,12}(?:[.,](?:\d\d?|\d{4,}))?\s*|\s*0[.,]\d+\s*", re.ASCII)
_OTHER_UNITS = {
    "utilization": (1, "ratio"),
    "memory_used_mib": (300, "GiB"),
    "memory_total_mib": (300, "GiB"),
}
_CACHE_SIZE = 8192


class CellReader(dict[str, Any]):
    """A cache of what a column's cells mean. A lookup gives None if absent, and ValueError for nonsense."""

    def __init__(self, parse: Callable[[str], Any]) -> None:
        self._parse = parse

    def __missing__(self, cell: str) -> Any:
        value = self._parse(cell)
        if len(self) >= _CACHE_SIZE:
            self.clear()
        if len(cell) < 100:
            self[cell] = value
        return value


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that these numbers use, if they show it and agree."""
    marks = {match[1] for cell in cells if (match := _DECIMAL.search(cell))}
    return marks.pop() if len(marks) == 1 else None


def doubt_about_unit(column: LogColumn, cells: Iterable[str]) -> str | None:
    """A note if the cells are small bare fractions, since nvidia-smi gives whole percentages and MiB."""
    if column.unit or column.field not in _OTHER_UNITS:
        return None
    unit, (most, other) = quantities(Gpu)[column.field].unit, _OTHER_UNITS[column.field]
    numbers = [float(cell.replace(",", ".")) for cell in cells if _BARE.fullmatch(cell)]
    if all(number.is_integer() for number in numbers) or max(numbers) > most:
        return None
    return (
        f"{quoted(column.name)} has no unit and is taken as {unit}, though it is never above {most:,}. "
        f"If that is wrong, give it one in --columns, like {quoted(f'{column.name} [{other}]')}."
    )


def text_cells() -> CellReader:
    def parse(cell: str) -> str | None:
        return None if _ABSENT.fullmatch(normalised(cell)) else clean(cell.strip(), 200)

    return CellReader(parse)


def index_cells() -> CellReader:
    def parse(cell: str) -> int | None:
        match = re.fullmatch(
            r"(?:gpu|cuda|nvidia)?[ :_]?(\d{1,9}(?:[.,]\d+)?(?:e\+?\d\d?)?)", normalised(cell)
        )
        number = float(match[1].replace(",", ".")) if match else 0.5
        return int(number) if number.is_integer() and number < 2**31 else None

    return CellReader(parse)


def reading_cells(column: LogColumn, mark: str | None) -> CellReader | None:
    """The reader for a column. None if it is no reading, or is in a unit that its reading cannot have."""
    if column.field == "throttle_reasons":
        return CellReader(_unless_absent(lambda text: throttle_reasons(int(text, 16))))
    if (reason := column.field.removeprefix(THROTTLE_FLAG)) in THROTTLE_REASONS:
        return CellReader(_unless_absent(lambda text: (reason,) if _is_active(text) else ()))
    quantity = quantities(Gpu).get("memory_used_mib" if column.field == MEMORY_FREE else column.field)
    if quantity is None or (column.unit and column.unit not in UNITS[quantity.unit]):
        return None
    factors = UNITS[quantity.unit] | {"": UNITS[quantity.unit].get(column.unit, 1)}

    def parse(text: str) -> float:
        match = _NUMBER.fullmatch(text.removeprefix("p") if column.field == "pstate" else text)
        if not match or match[2] not in factors:
            raise ValueError(text)
        factor = factors[match[2]]
        whole = factor == 1 and quantity.unit in ("MiB", "MHz")
        value = _number(match[1], mark, quantity.high / factor, whole) * factor
        if not quantity.allows(value):
            raise ValueError(text)
        return int(value) if value.is_integer() else round(value, 9)

    usual = re.compile(rf" ?(\d{{1,9}}\.\d\d?)(?: {re.escape(quantity.unit)})?", re.ASCII).fullmatch
    careful = _unless_absent(parse)

    def read(cell: str) -> Any:
        # Watts take too many values for the cache, so their usual form has a short cut.
        if (match := usual(cell)) and (value := float(match[1])) <= quantity.high:
            return value
        return careful(cell)

    return CellReader(read if column.field == "power_w" and factors[""] == 1 else careful)


def _is_active(text: str) -> bool:
    if text not in ("active", "not active"):
        raise ValueError(text)
    return text == "active"


def _unless_absent(parse: Callable[[str], Any]) -> Callable[[str], Any]:
    def read(cell: str) -> Any:
        text = normalised(cell).replace("\u2212", "-")
        return None if not text[:1].isdigit() and _ABSENT.fullmatch(text) else parse(text)

    return read


def _number(text: str, mark: str | None, highest: float, whole: bool) -> float:
    """A number's value. With `whole`, a reading with no decimals, three digits after a mark are thousands."""
    grouped = _GROUPED.fullmatch(text)
    if not grouped:
        return float(text.replace(",", "."))
    value = float(text.replace(grouped[1], "").replace(",", "."))
    if grouped[1] in "' " or len(re.findall("[.,]", text)) > 1:
        return value
    if grouped[1] == mark or value > highest:
        return float(text.replace(",", "."))
    if mark or whole:
        return value
    raise LogError(
        f"the mark in {quoted(text)} may be for decimals or thousands. Save it with no thousands separator."
    )
