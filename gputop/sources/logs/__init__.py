"""Other tools' logs, as snapshots: nvidia-smi's query CSV, `nvidia-smi dmon` and `dcgmi dmon`."""

import contextlib
import itertools
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from gputop.model import Snapshot
from gputop.sources.logs.gpu_count import GpuCount, find_gpu_count
from gputop.sources.logs.layout import LogLayout
from gputop.sources.logs.lines import LogFile
from gputop.sources.logs.notes import LogError, Notes
from gputop.sources.logs.read_ahead import run_ahead
from gputop.sources.logs.rounds import HostRounds
from gputop.sources.logs.rows import LogHeader, LogRow, RowReader
from gputop.sources.logs.timeline import Draft, built
from gputop.sources.logs.times import find_date_order

_HEAD_ROWS = 1024  # from which the layout is learnt
_BATCH_ROWS = 128
_BATCH_SNAPSHOTS = 64
_SHORT_LOG = 64  # batches; a longer one is worth a second process
_MAX_HEADERS = 64


@dataclass(frozen=True)
class Hints:
    """What the user says of a log that cannot say it itself."""

    columns: str | None = None
    interval: float | None = None
    dates: str | None = None  # one of DATE_ORDERS
    gpu_count: int | None = None


class _Section(NamedTuple):
    """A run of rows under one header. Appending with another query starts a new one."""

    layout: LogLayout
    in_turn: GpuCount | None  # None if a column tells the GPUs apart
    rows: Iterator[LogRow]


class Log:
    """One pass over a log. Its start is read at once, so most refusals come from the constructor."""

    def __init__(self, path: str, hints: Hints) -> None:
        self._path, self._hints = path, hints
        self._notes = Notes()
        self.progress: float | None = None
        self.notes: list[str] = []  # complete once it has been read
        self._lines = LogFile(path, self._notes)
        self._rows = RowReader(self._lines, hints.columns.split(",") if hints.columns else None, self._notes)
        self._layouts: dict[LogHeader, tuple[LogLayout, GpuCount | None]] = {}
        sections = self._sections()
        first = next(sections, None)
        if first is None:
            raise self._no_samples()
        self._all_sections = itertools.chain([first], sections)
        self._times = first.layout.times
        self.timed = self._times is not None or hints.interval is not None
        self.dated = self._times is not None and self._times.dated

    def __iter__(self) -> Iterator[Snapshot]:
        with contextlib.closing(run_ahead(self._batches(), after=_SHORT_LOG)) as batches:
            for drafts, progress, notes in batches:
                self.progress, self.notes = progress, notes
                yield from map(built, drafts)

    def _batches(self) -> Iterator[tuple[list[Draft], float | None, list[str]]]:
        """Snapshots, with the progress so far and, at the end, the notes."""
        drafts = self._drafts()
        while batch := list(itertools.islice(drafts, _BATCH_SNAPSHOTS)):
            yield batch, self._lines.progress, []
        yield [], self._lines.progress, self._notes.all()

    def _drafts(self) -> Iterator[Draft]:
        hosts: dict[str | None, HostRounds] = {}
        interval_s, gpu_numbers = self._hints.interval or 1.0, itertools.count(1)
        for layout, in_turn, rows in self._all_sections:
            if (layout.times and layout.times.dated) != (self._times and self._times.dated):
                raise LogError("its header changes, and so does the kind of its times. Split it there.")
            while batch := list(itertools.islice(rows, _BATCH_ROWS)):
                for sample in layout.samples(batch, self._notes):
                    if sample.host not in hosts:
                        hosts[sample.host] = HostRounds(
                            sample.host or "", interval_s, gpu_numbers, self._notes
                        )
                    if draft := hosts[sample.host].add(sample, layout, in_turn):
                        yield draft
        if not hosts:
            raise self._no_samples()
        for host in hosts.values():
            yield from host.finish()

    def _sections(self) -> Iterator[_Section]:
        for header, rows in itertools.groupby(self._rows, lambda row: row.header):
            head = list(itertools.islice(rows, _HEAD_ROWS))
            if header not in self._layouts:
                if len(self._layouts) >= _MAX_HEADERS:
                    raise LogError(
                        f"it has more than the limit of {_MAX_HEADERS} different headers. Split it."
                    )
                self._layouts[header] = self._learn(header, head)
            yield _Section(*self._layouts[header], itertools.chain(head, rows))  # noqa: B031

    def _learn(self, header: LogHeader, head: list[LogRow]) -> tuple[LogLayout, GpuCount | None]:
        layout = LogLayout(header, head, self._notes)
        if self._hints.columns:
            layout.check_names()
        layout.learn_times(self._date_order)
        self._settle_interval(layout)
        if not layout.tells_gpus_apart:
            return layout, self._count_gpus(layout, head)
        self._check_repeats(layout, head)
        return layout, None

    def _check_repeats(self, layout: LogLayout, head: list[LogRow]) -> None:
        moments = [(one.time, one.host, one.gpu) for one in layout.samples(head, Notes()) if one.time]
        if len(set(moments)) * 1.5 < len(moments) and not (layout.times and layout.times.resolution_s):
            self._notes.say(
                "Rows repeat a GPU and a time, and are taken as that GPU's. "
                "If they are several GPUs, name the index _ in --columns and add --gpu-count."
            )

    def _settle_interval(self, layout: LogLayout) -> None:
        times, interval = layout.times, self._hints.interval
        if not times:
            if not interval:
                self._notes.say(
                    "The log has no times. Add --interval S for duration, energy and time by state."
                )
        elif times.resolution_s and interval and interval < times.resolution_s:
            layout.times = None
            self._notes.say("The log's times have no seconds, so --interval is used in their place.")
        elif times.resolution_s:
            self._notes.say("The log's times have no seconds. If samples came faster, add --interval S.")
        elif interval:
            self._notes.say("The log has its own times, so --interval is not used.")

    def _count_gpus(self, layout: LogLayout, head: list[LogRow]) -> GpuCount:
        samples = list(layout.samples(head, Notes()))
        samples = [sample for sample in samples if sample.host == samples[0].host]
        times, given = layout.times, self._hints.gpu_count
        moments = [sample.time.wall for sample in samples if sample.time]
        if not times and not given and self._rows.header_count > 2:
            moments = _times_from_headers([sample.row for sample in samples])
        readings = [sample.values for sample in samples]
        in_turn = find_gpu_count(moments, readings, given, coarse=bool(times and times.resolution_s))
        if not given and (in_turn.gpus > 1 or not times):
            taken = f"{in_turn.gpus} GPUs in turn" if in_turn.gpus > 1 else "one GPU's"
            self._notes.say(
                f"No column names the GPU, so rows are taken as {taken}. --gpu-count overrides that."
            )
        return in_turn

    def _date_order(self) -> str | None:
        if self._hints.dates or self._path == "-" or not os.path.isfile(self._path):
            return self._hints.dates
        return find_date_order(
            text for _, text, _ in LogFile(self._path, Notes()) if not text.startswith("#")
        )

    def _no_samples(self) -> LogError:
        if self._rows.lists_processes:
            return LogError("it lists processes, not GPUs. Log with --query-gpu, or use `gputop record`.")
        cause = " ".join(self._notes.all()[:1]) or "Check that the command which wrote it ran."
        return LogError(f"it has a header but no samples. {cause}")


def _times_from_headers(rows: list[LogRow]) -> list[float]:
    """Stand-ins for times: a loop writes a header each round, so rows on adjacent lines share one."""
    starts = [later.line - earlier.line > 1 for earlier, later in itertools.pairwise(rows)]
    return list(itertools.accumulate(starts, initial=0.0)) if sum(starts) * 16 >= len(starts) else []
