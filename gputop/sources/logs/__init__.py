"""Other tools' logs, as snapshots. `kinds` chooses one reader for a file from its first lines."""

import contextlib
import itertools
import os
from collections.abc import Callable, Iterable, Iterator

from gputop.model import Gpu, Snapshot, quantities
from gputop.sources.logs.csv_log import CsvLog
from gputop.sources.logs.kinds import reader_for
from gputop.sources.logs.lines import LogFile, LogLine
from gputop.sources.logs.notes import LogError, Notes
from gputop.sources.logs.read_ahead import run_ahead
from gputop.sources.logs.reader import Hints, LogInput, LogReader
from gputop.sources.logs.timeline import Draft, built
from gputop.sources.logs.times import find_date_order

__all__ = ["Hints", "Log", "first_snapshot"]

_BATCH = 64
_SHORT_LOG = 64  # batches; a longer one is worth a second process
_FINDINGS = (*quantities(Gpu), "throttle_reasons", "error")


class Log:
    """One pass over a log. Its start is read at once, so most refusals come from the constructor."""

    def __init__(self, path: str, hints: Hints) -> None:
        self._path, self._hints = path, hints
        self._notes = Notes()
        self.progress: float | None = None
        self.notes: list[str] = []  # complete once it has been read
        self._file = LogFile(path, self._notes)
        self._reader = reader_for(LogInput(iter(self._file), hints, self._notes, self._date_order))
        times = self._reader.times
        self.timed = times is not None or hints.interval is not None
        self.dated = times is not None and times.dated

    def __iter__(self) -> Iterator[Snapshot]:
        # Only a CSV log's drafts are plain data, with no processes in them.
        ahead_after = _SHORT_LOG if isinstance(self._reader, CsvLog) else None
        with contextlib.closing(run_ahead(self._batches(), after=ahead_after)) as batches:
            for drafts, progress, notes in batches:
                self.progress, self.notes = progress, notes
                yield from map(built, drafts)

    def _batches(self) -> Iterator[tuple[list[Draft], float | None, list[str]]]:
        """Snapshots, with the progress so far and, at the end, the notes."""
        drafts, has_reading = iter(self._reader), False
        while batch := list(itertools.islice(drafts, _BATCH)):
            has_reading = has_reading or any(map(_has_reading, batch))
            yield batch, self._file.progress, []
        if not has_reading:
            cause = " ".join(self._notes.all()[:1]) or "Check what the command that wrote it prints."
            raise LogError(f"none of its samples holds a reading or a process. {cause}")
        yield [], self._file.progress, self._notes.all()

    def _date_order(self) -> str | None:
        if self._hints.dates or self._path == "-" or not os.path.isfile(self._path):
            return self._hints.dates
        texts = (line.text for line in LogFile(self._path, Notes()))
        return find_date_order(text for text in texts if not text.startswith("#"))


def first_snapshot(reader: Callable[[LogInput], LogReader], output: Iterable[str]) -> Snapshot | None:
    """What the lines of one run of nvidia-smi say. None if they hold no sample."""
    lines = itertools.starmap(LogLine, enumerate(output, 1))
    with contextlib.suppress(LogError):
        return next(map(built, reader(LogInput(lines, Hints(), Notes(), lambda: None))), None)
    return None


def _has_reading(draft: Draft) -> bool:
    return any(
        gpu.get("processes") or any(gpu.get(field) is not None for field in _FINDINGS)
        for gpu in draft["gpus"]
    )
