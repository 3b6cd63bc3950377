"""What the rows inside nvidia-smi's plain table say. They are cut at bars and spaces, never by position."""

import re
from typing import Any, NamedTuple

from gputop.formatting.text import clean
from gputop.model import ErrorKind, MigInstance, Process
from gputop.sources.logs.cells import PROCESS_KINDS, CellReader, reading_cells
from gputop.sources.logs.columns import LogColumn
from gputop.sources.logs.reader import LOST_CELL

_TITLE = re.compile(
    r"\|\s*(\d{1,4})\s([^|]*)\|\s*[\da-f]{4,8}:([\da-f]{2}:[\da-f]{2}\.\d)[^|]*\|([^|]*)\|", re.I
)
_MODES = ("On", "Off", "N/A", "ERR!", "WDDM", "TCC", "MCDM")  # what follows a GPU's name
_NO_FIGURE = re.compile(r"N/A|Not Supported|Unknown Error|Insufficient Permissions|Function Not Found")
_SPACE_BEFORE_UNIT = re.compile(r"(?<=\d)\s(?=(?:%|C|W|MiB)(?:\s|$))")
_READINGS = (
    *("fan_percent", "temperature_c", "pstate", "power_w", "power_limit_w"),
    *("memory_used_mib", "memory_total_mib", "utilization"),
)
_MIG = re.compile(r"\|\s*(\d{1,4})\s+(\d+)\s+(\d+)\s+(\d{1,4})\s*\|([^|/]*)/([^|]*)\|")
_PROCESS = re.compile(r"(\d{1,4})\s+(?:(\d+|N/A)\s+(\d+|N/A)\s+)?(\d{1,9})\s+([CGMO](?:\+[CGMO])*)\s(.*)")


class GpuTitle(NamedTuple):
    """The first of a GPU's rows."""

    number: int
    name: str | None
    bus: str
    ecc_uncorrected: int | None


class TableRows:
    """Reads rows, each given with its bars. A method gives None for a row that is not of its sort."""

    def __init__(self) -> None:
        self._cells = {field: _cells(field) for field in _READINGS}

    def title(self, row: str) -> GpuTitle | None:
        if not (match := _TITLE.fullmatch(row)):
            return None
        words, ecc = match[2].split(), match[4].strip()
        name = clean(" ".join(words[:-1] if words and words[-1] in _MODES else words), 200)
        errors = int(ecc) if re.fullmatch("[0-9]{1,12}", ecc) else None
        return GpuTitle(int(match[1]), None if name in ("", "ERR!") else name, match[3].lower(), errors)

    def readings(self, row: str) -> dict[str, Any] | None:
        """Fields of Gpu, from the row below its title."""
        if lost := LOST_CELL.search(row):
            return {"error": lost[0], "error_kind": ErrorKind.LOST}
        cells = _SPACE_BEFORE_UNIT.sub("", _NO_FIGURE.sub("-", row)).replace("/", " ").split("|")
        if len(cells) != 5:
            return None
        first, memory, activity = (cell.split() for cell in cells[1:4])
        if len(memory) == 1:  # one `Not Supported` stands for both figures
            memory = ["-", "-"]
        if len(first) == 4:
            first.append("-")
        if len(first) != 5 or len(memory) != 2 or not activity:
            return None
        try:
            words = zip(_READINGS, (*first, *memory, activity[0]), strict=True)
            values = {field: self._cells[field][word] for field, word in words}
        except ValueError:
            return None
        # A card that needs a reset may still give its temperature and memory. One bad sensor is no failure.
        if "ERR!" in row and values["utilization"] is None and values["power_w"] is None:
            return {"error": "nvidia-smi shows ERR! for its readings", "error_kind": ErrorKind.UNREADABLE}
        return values

    def mig_instance(self, row: str) -> tuple[int, MigInstance] | None:
        """With its GPU's number."""
        if not (match := _MIG.match(row)):
            return None
        used, total = self._mib(match[5]), self._mib(match[6])
        return int(match[1]), MigInstance(int(match[4]), _mig_key(*match.group(1, 2, 3)), None, used, total)

    def process(self, row: str) -> tuple[int, Process] | None:
        """With its GPU's number."""
        if not (match := _PROCESS.fullmatch(row.strip("| \t"))):
            return None
        gpu, instance, compute_instance, pid, kind, rest = match.groups()
        *name, memory = _SPACE_BEFORE_UNIT.sub("", _NO_FIGURE.sub("-", rest)).split() or ["-"]
        command = clean(" ".join(name))
        return int(gpu), Process(
            int(pid),
            command=None if command in ("", "-") else command,
            kind=PROCESS_KINDS.get(kind),
            mig_uuid=None if instance in (None, "N/A") else _mig_key(gpu, instance, compute_instance),
            memory_mib=self._mib(memory),
        )

    def _mib(self, cell: str) -> Any:
        try:
            return self._cells["memory_used_mib"][cell] if "MiB" in cell else None
        except ValueError:
            return None


def _cells(field: str) -> CellReader:
    cells = reading_cells(LogColumn("", field), ".")
    assert cells is not None
    return cells


def _mig_key(gpu: str, instance: str, compute_instance: str) -> str:
    """What stands in for an instance's UUID, which the table does not give."""
    return f"MIG-{gpu}/{instance}/{compute_instance}"
