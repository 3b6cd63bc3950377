"""Reads the table that plain `nvidia-smi` prints, from `-l`, a shell loop or cron."""

import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from gputop.formatting.text import clean
from gputop.model import ErrorKind, Process
from gputop.sources.logs.lines import LogLine
from gputop.sources.logs.notes import LogError
from gputop.sources.logs.reader import (
    MAX_GPUS,
    LogInput,
    LogReader,
    LostGpu,
    check_sample_due,
    lost_gpu,
    settle_times,
    too_many_gpus,
)
from gputop.sources.logs.smi_dates import TableClock, TableDates, date_on
from gputop.sources.logs.smi_lines import row_of_a_box, without_label
from gputop.sources.logs.smi_rows import GpuTitle, TableRows
from gputop.sources.logs.timeline import Draft, HostTimeline, Round
from gputop.sources.logs.times import LogTime, TimeReader

_BORDER = re.compile(r"[-=+|]+")
_BANNER = re.compile(r"\|\s*NVIDIA-SMI\s")
_HEADING = re.compile(r"\|\s*GPU\s+Name\s")
_VERSIONS = re.compile(r"(?:Driver|KMD) Version: ([\d.]{1,20})(?:\s+CUDA (?:UMD )?Version: ([\d.]{1,20}))?")
_NO_LIST = re.compile(r"\|\s*(\d{1,4})\s+Not Supported")
_MOST_PROCESSES, _MOST_INSTANCES = 10_000, 64  # on one GPU


@dataclass
class _Printout:
    """What one run of nvidia-smi printed."""

    host: str
    line: int
    dates: TableDates
    driver: str | None = None
    cuda: str | None = None
    section: Literal["unbegun", "headings", "gpus", "mig", "processes", "ended"] = "unbegun"
    title: GpuTitle | None = None  # of the GPU whose readings come next
    gpus: dict[int, dict[str, Any]] = field(default_factory=dict)
    processes: dict[int, dict[tuple[int, str | None], Process]] = field(default_factory=dict)
    unlisted: set[int] | None = None  # GPUs whose processes it cannot list; None until it lists any


class SmiTableLog(LogReader):
    """A log of tables, with any other text between them."""

    def __init__(self, log: LogInput) -> None:
        self._log, self._notes, self._rows = log, log.notes, TableRows()
        self._open: dict[str, _Printout] = {}  # by host
        self._dates: dict[str, TableDates] = {}  # of each host's next table
        self._titles: dict[tuple[str, int], GpuTitle] = {}
        self._last_sample_line = 0
        printouts = (printout for printout in self._read() if printout.gpus)
        head = list(itertools.islice(printouts, 3))  # the first may have lost its date to logrotate
        if not head:
            raise LogError("it has no whole GPU in nvidia-smi's table. Check that it was not cut short.")
        self._printouts = itertools.chain(head, printouts)
        self._head = head
        stamps = [printout.dates.stamp.text for printout in head if printout.dates.stamp]
        times = TimeReader(stamps, log.date_order, log.notes) if len(stamps) * 2 >= len(head) else None
        self.times = settle_times(times, log.hints.interval, log.notes)
        if log.hints.columns:
            log.notes.say("The log is nvidia-smi's table, so --columns is not used.")

    def __iter__(self) -> Iterator[Draft]:
        timelines: dict[str, HostTimeline] = {}
        clocks: dict[str, TableClock] = {}
        for printout in self._printouts:
            if printout.host not in timelines:
                timelines[printout.host] = HostTimeline(printout.host, self._notes)
                timelines[printout.host].times = self.times
                if self.times:
                    first = [one.dates for one in self._head if one.host == printout.host]
                    clocks[printout.host] = TableClock(self.times, first)
            timeline = timelines[printout.host]
            if (time := self._time(printout, clocks.get(printout.host), timeline.last)) is None:
                self._notes.tally("Skipped {} with no date", "table", printout.line)
                continue
            for index, values in printout.gpus.items():
                values.update(index=index, sampled_at=time.unix)
                if "error" not in values:
                    values["processes"] = tuple(printout.processes.get(index, {}).values())
                    is_whole = printout.section == "ended" and printout.unlisted is not None
                    values["processes_listed"] = is_whole and index not in (printout.unlisted or ())
            if draft := timeline.add(
                Round(printout.line, time, printout.driver, printout.gpus, printout.cuda)
            ):
                yield draft
        for timeline in timelines.values():
            yield from timeline.finish()

    def _time(self, printout: _Printout, clock: TableClock | None, last: LogTime | None) -> LogTime | None:
        if not clock:
            seconds = last.wall + (self._log.hints.interval or 1) if last else 0
            return LogTime(seconds, seconds)
        if printout.dates.stamp:
            return clock.time_of(printout.dates)
        # With a GPU lost, older drivers print one line and no date.
        return last if printout.section == "unbegun" else None

    def _read(self) -> Iterator[_Printout]:
        for number, line, _ in self._log.lines:
            check_sample_due(number, self._last_sample_line)
            host, text = without_label(line)
            if row := row_of_a_box(text):
                printout = self._open.get(host)
                if _starts_a_table(row, printout):
                    yield from self._begin_table(host, number, row)
                elif printout and printout.section not in ("unbegun", "ended"):
                    self._take_row(printout, number, row)
                elif "MiB" in row:
                    self._notes.skip(number, row)
            elif (lost := lost_gpu(text)) and (index := self._index_of(host, lost)) is not None:
                yield from self._take_loss(host, number, index, text)
            elif text.strip() and not self._take_date(host, number, text):
                self._notes.tally("Passed over {} outside the tables", "line", number, line)
        yield from self._open.values()

    def _begin(self, host: str, line: int) -> Iterator[_Printout]:
        if host in self._open:
            yield self._open[host]
        elif len(self._open) >= MAX_GPUS:
            raise too_many_gpus(line)
        self._open[host] = _Printout(host, line, self._dates.pop(host, TableDates()))

    def _begin_table(self, host: str, line: int, row: str) -> Iterator[_Printout]:
        if host not in self._open or self._open[host].section != "unbegun":
            yield from self._begin(host, line)
        printout = self._open[host]
        printout.section, printout.dates = "headings", self._dates.pop(host, printout.dates)
        if not (host or printout.dates.stamp):  # a logger labels only the first line, as in `INFO: `
            near = (d for d in self._dates.values() if d.stamp and line - d.stamp.line <= 2)
            printout.dates = replace(next(near, printout.dates))
        if versions := _VERSIONS.search(row):
            printout.driver, printout.cuda = versions.groups()

    def _take_loss(self, host: str, line: int, index: int, text: str) -> Iterator[_Printout]:
        """nvidia-smi names a lost GPU above the table of the others, or in place of any table."""
        before = self._open.get(host)
        if before is None or before.section != "unbegun" or index in before.gpus:
            yield from self._begin(host, line)
        name = title.name if (title := self._titles.get((host, index))) else None
        cause = clean(text[text.lower().index("unable") :].strip(), 200)
        self._open[host].gpus[index] = {"name": name, "error": cause, "error_kind": ErrorKind.LOST}
        self._last_sample_line = line

    def _index_of(self, host: str, lost: LostGpu) -> int | None:
        known = (
            title.number for (at, _), title in self._titles.items() if (at, title.bus) == (host, lost.bus)
        )
        return next(known, None) if lost.number is None else lost.number

    def _take_date(self, host: str, line: int, text: str) -> bool:
        """Whether the line is a time."""
        if not (date := date_on(line, text)):
            return False
        if date.has_zone and (before := self._open.get(host)):
            before.dates.zoned_below = before.dates.zoned_below or date
        if len(self._dates) > MAX_GPUS:  # these were no hosts, but labels of some other text
            self._dates.clear()
        self._dates.setdefault(host, TableDates()).add_above(date)
        return True

    def _take_row(self, printout: _Printout, line: int, row: str) -> None:
        if _BORDER.fullmatch(row):
            if printout.section == "processes" and row.startswith("+"):
                printout.section = "ended"
        elif printout.section == "processes":
            self._take_process(printout, line, row)
        elif "rocesses:" in row:
            printout.section = "processes"
        elif "MIG devices:" in row:
            printout.section = "mig"
        elif printout.section != "mig":
            printout.section = "gpus"
            self._take_gpu(printout, line, row)
        elif (found := self._rows.mig_instance(row)) and (values := printout.gpus.get(found[0])):
            values["mig"] = (*values.get("mig", ()), found[1])[:_MOST_INSTANCES]

    def _take_gpu(self, printout: _Printout, line: int, row: str) -> None:
        title, printout.title = printout.title, self._rows.title(row)
        values = self._rows.readings(row) if title else None
        if title is None or values is None or title.number in printout.gpus:
            if title or "MiB" in row:
                self._notes.skip(line, row)
            return
        known = self._titles.get((printout.host, title.number))
        if known is None and len(self._titles) >= MAX_GPUS:
            raise too_many_gpus(line)
        if known and (known.bus != title.bus or (known.name and title.name and known.name != title.name)):
            doubt = (
                "A GPU's name or bus changed {}, as if several hosts wrote to the log; it is taken as one GPU"
            )
            self._notes.tally(doubt, "time", line - 1)
        if title.name or not known:
            known = self._titles[printout.host, title.number] = title
        values["name"] = known.name
        if "error" not in values:
            values["ecc_uncorrected"] = title.ecc_uncorrected
        printout.gpus[title.number], self._last_sample_line = values, line

    def _take_process(self, printout: _Printout, line: int, row: str) -> None:
        unlisted = printout.unlisted or set()
        if found := self._rows.process(row):
            index, process = found
            listed = printout.processes.setdefault(index, {})
            if len(listed) >= _MOST_PROCESSES:
                raise LogError(
                    f"a GPU has over {_MOST_PROCESSES:,} processes at line {line:,}. Check the log."
                )
            listed.setdefault((process.pid, process.mig_uuid), process)
        elif match := _NO_LIST.match(row):
            unlisted.add(int(match[1]))
        elif "No running" not in row:
            if re.search(r"\d", row):  # the headings have no digits
                self._notes.skip(line, row)
                printout.unlisted = set(printout.gpus)
            return
        printout.unlisted = unlisted


def _starts_a_table(row: str, printout: _Printout | None) -> bool:
    """Whether it is the banner, or the first heading of a table whose banner was cut off."""
    if _BANNER.match(row):
        return True
    return bool(_HEADING.match(row)) and not (printout and printout.section == "headings")


def count_gpu_rows(lines: Iterable[LogLine]) -> int:
    """How many GPUs the tables in these lines show, all together."""
    rows, titles = [row_of_a_box(line.text) for line in lines], TableRows()
    has_start = any(_starts_a_table(row, None) for row in rows)
    return sum(bool(titles.title(row)) for row in rows) if has_start else 0


def without_tables(lines: Iterable[LogLine]) -> Iterator[LogLine]:
    """The lines, with those of any table blank, for a log of another kind."""
    inside = False
    for line in lines:
        if ("NVIDIA-SMI" in line.text or "Disp.A" in line.text) and row_of_a_box(line.text):
            inside = True
        elif inside and line.text.strip() and not row_of_a_box(line.text):
            inside = False
        yield line._replace(text="") if inside else line
