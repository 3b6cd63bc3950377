"""Opens a recording or another tool's log, whichever the file turns out to be."""

import contextlib
import itertools
import os
from collections.abc import Iterable, Iterator

from gputop.analysis.analyser import Analyser
from gputop.errors import GputopError
from gputop.formatting.text import clean
from gputop.model import Snapshot
from gputop.recording.reader import Recording, is_recording
from gputop.sources.logs import Hints, Log
from gputop.sources.logs.notes import LogError

_BATCH = 32


class SnapshotFile:
    """Analysed snapshots, oldest first, for one pass. A log that names no host has "" as its host."""

    def __init__(self, path: str, hints: Hints) -> None:
        self.name = "standard input" if path == "-" else clean(path, 200)
        self._content: Recording | Log
        if path != "-" and os.path.isfile(path) and is_recording(path):
            self._content = Recording(path)
            self.timed = self.dated = True
        else:
            with self._named():
                self._content = Log(path, hints)
            self.timed = self._content.timed  # False: times only count the samples
            self.dated = self._content.dated  # False: times are not Unix seconds, but their differences hold
        self.private = isinstance(self._content, Recording)  # it has users' names and commands

    def __iter__(self) -> Iterator[Snapshot]:
        analyser = Analyser()
        analyse = analyser.complete if isinstance(self._content, Log) else analyser.add
        with self._named():
            for batch in in_batches(self._content):
                yield from list(map(analyse, batch))

    @property
    def progress(self) -> float | None:
        """From 0 to 1, or None for a pipe."""
        return self._content.progress

    @property
    def notes(self) -> list[str]:
        """Sentences on what was skipped or assumed. They are complete once the file has been read."""
        return self._content.notes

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
    path: str | os.PathLike[str],
    *,
    columns: str | None = None,
    interval: float | None = None,
    dates: str | None = None,
    gpu_count: int | None = None,
) -> SnapshotFile:
    """`-` is standard input. The other arguments are the flags of the same names, which only logs need."""
    return SnapshotFile(os.fspath(path), Hints(columns, interval, dates, gpu_count))
