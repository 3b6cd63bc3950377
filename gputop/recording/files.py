"""Opens recordings or another tool's log, whichever the files turn out to be."""

import contextlib
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence

from gputop.analysis.analyser import Analyser
from gputop.errors import GputopError, UsageError
from gputop.formatting.text import clean
from gputop.formatting.units import format_moment
from gputop.model import Snapshot
from gputop.recording.database import is_recording
from gputop.recording.period import EVERYTHING, Period, within, without_earlier_peaks
from gputop.recording.series import RecordingSeries
from gputop.sources.logs import Hints, Log
from gputop.sources.logs.notes import LogError

_BATCH = 32
_ALMOST_A_DAY_S = 86_399


class SnapshotFile:
    """Analysed snapshots, oldest first, for one pass. A log that names no host has "" as its host."""

    def __init__(self, paths: Sequence[str], hints: Hints, period: Period = EVERYTHING) -> None:
        self.name = "standard input" if paths[0] == "-" else clean(paths[0], 200)
        self._period = period
        self._content: RecordingSeries | Log
        others = [path for path in paths if path == "-" or not is_recording(path)]
        if not others:
            self._content = RecordingSeries(paths)
            self.name += f" and {len(paths) - 1:,} more" if len(paths) > 1 else ""
            self.timed = self.dated = True
        elif len(paths) > 1:
            cause = (
                "is not a recording" if others[0] == "-" or os.path.exists(others[0]) else "does not exist"
            )
            raise UsageError(
                f"{clean(others[0], 200)} {cause}. Name several recordings, or one log on its own."
            )
        else:
            with self._named():
                self._content = Log(paths[0], hints)
            self.timed = self._content.timed  # False: times only count the samples
            self.dated = self._content.dated  # False: times are not Unix seconds, but their differences hold
        if period != EVERYTHING and not self.dated:
            raise UsageError(f"{self.name} has no dates for --since or --until to go by. Leave them out.")
        self.private = not others  # a recording has users' names and commands

    def __iter__(self) -> Iterator[Snapshot]:
        with self._named():
            if isinstance(self._content, Log):
                snapshots = self._of_log(self._content)
                is_cut = self._period.since != EVERYTHING.since
                yield from without_earlier_peaks(snapshots) if is_cut else snapshots
            elif span := self._content.span():
                yield from self._of_recordings(self._content, *span)

    @property
    def progress(self) -> float | None:
        """From 0 to 1, or None for a pipe."""
        return self._content.progress

    @property
    def notes(self) -> list[str]:
        """Sentences on what was skipped or assumed. They are complete once the file has been read."""
        return self._content.notes

    def _of_recordings(self, series: RecordingSeries, start: float, end: float) -> Iterator[Snapshot]:
        since, until = self._period.settle(start, end)
        analyse = Analyser().add
        batches = (list(map(analyse, batch)) for batch in in_batches(series.during(since, until)))
        snapshots: Iterator[Snapshot] = itertools.chain.from_iterable(batches)
        if self._period == EVERYTHING:
            return snapshots
        snapshots = within(snapshots, since, until)
        if (first := next(snapshots, None)) is None:
            raise self._nothing_then(start, end)
        snapshots = itertools.chain([first], snapshots)
        return without_earlier_peaks(snapshots) if since > start else snapshots

    def _of_log(self, log: Log) -> Iterator[Snapshot]:
        """The log's analysed snapshots in the period.

        A log's end is unknown until it has been read, so a time of day is taken within its first day.
        """
        analyse = Analyser().complete
        span: tuple[float, float] | None = None
        is_empty = True
        for batch in in_batches(log):
            if span is None:
                since, until = self._period.settle(batch[0].time, batch[0].time + _ALMOST_A_DAY_S)
            span = (span[0] if span else batch[0].time, batch[-1].time)
            chosen = list(within(map(analyse, batch), since, until))
            is_empty &= not chosen
            yield from chosen
        if span and is_empty:
            raise self._nothing_then(*span)

    def _nothing_then(self, start: float, end: float) -> GputopError:
        return GputopError(
            f"{self.name} has no sample in that time. It runs from {format_moment(start)} to "
            f"{format_moment(end)}. Change --since or --until."
        )

    @contextlib.contextmanager
    def _named(self) -> Iterator[None]:
        try:
            yield
        except LogError as error:
            raise GputopError(f"cannot read {self.name}: {error}") from None


def in_batches(snapshots: Iterable[Snapshot]) -> Iterator[list[Snapshot]]:
    """A few at a time, since the processor is much faster while it stays in one piece of code."""
    rest = iter(snapshots)
    return iter(lambda: list(itertools.islice(rest, _BATCH)), [])


def open_file(
    *paths: str | os.PathLike[str],
    period: Period = EVERYTHING,
    columns: str | None = None,
    interval: float | None = None,
    dates: str | None = None,
    gpu_count: int | None = None,
) -> SnapshotFile:
    """`-` is standard input. The last four are the flags of the same names, which only logs need."""
    names = without_side_files([os.fspath(path) for path in paths])
    return SnapshotFile(names, Hints(columns, interval, dates, gpu_count), period)


def without_side_files(paths: Sequence[str]) -> list[str]:
    """The paths, less SQLite's side files.

    A pattern such as `node*` also matches the files that SQLite keeps beside a growing recording.
    """
    beside = {path + suffix for path in paths for suffix in ("-wal", "-shm", "-journal")}
    return [path for path in paths if path not in beside]
