"""Several recordings, or a part of one, read as a single stream in order of time."""

import heapq
import operator
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gputop.formatting.text import count
from gputop.model import Snapshot, changed
from gputop.recording.database import shown
from gputop.recording.reader import Recording

_OVERDUE = 1.5  # intervals after which a file is taken to have stopped recording a host


class _Part(NamedTuple):
    """One recording, and the times of its earliest and latest snapshots."""

    start: float
    end: float
    path: str


class _Latest(NamedTuple):
    """A host's latest snapshot, its file, and what was added to that file's clock to continue ours."""

    snapshot: Snapshot
    part: _Part
    offset_s: float


class RecordingSeries:
    """Recordings as one stream, each open only while it is read. Where two overlap for a host, one counts."""

    def __init__(self, paths: Sequence[str]) -> None:
        self.progress = 0.0
        self.notes: list[str] = []
        self._is_single = len(paths) == 1
        self._finished: set[_Part] = set()
        self._parts: list[_Part] = []
        for path in _distinct(paths):
            with Recording(path) as recording:
                if span := recording.span():
                    self._parts.append(_Part(*span, path))
        self._parts.sort()

    def span(self) -> tuple[float, float] | None:
        return (self._parts[0].start, max(part.end for part in self._parts)) if self._parts else None

    def during(self, since: float, until: float) -> Iterator[Snapshot]:
        """The snapshots of that time, and a few from just before it."""
        parts = [part for part in self._parts if part.start <= until and part.end >= since]
        if not parts:
            return
        start = max(since, parts[0].start)
        length = min(until, max(part.end for part in parts)) - start
        hosts: dict[str, _Latest] = {}
        overlaps: Counter[tuple[str, str]] = Counter()
        streams = [self._read(part, since, until) for part in parts]
        for time, part, snapshot in heapq.merge(*streams, key=operator.itemgetter(0)):
            if snapshot is None:
                continue
            self.progress = min(1, max(0, time - start) / length) if length else 1
            latest = hosts.get(snapshot.host)
            if latest is None or latest.part is part:
                offset_s = latest.offset_s if latest else 0.0
            elif self._overlaps(snapshot, latest):
                overlaps[part.path, latest.part.path] += 1
                continue
            else:
                offset_s = latest.snapshot.monotonic_s + time - latest.snapshot.time - snapshot.monotonic_s
            if offset_s:
                snapshot = changed(snapshot, monotonic_s=snapshot.monotonic_s + offset_s)
            hosts[snapshot.host] = _Latest(snapshot, part, offset_s)
            yield snapshot
        self.notes += (
            f"Left out {count(total, 'snapshot')} of {shown(path)}: {shown(other)} has that host then."
            for (path, other), total in overlaps.items()
        )

    def _overlaps(self, snapshot: Snapshot, latest: _Latest) -> bool:
        step_s = snapshot.time - latest.snapshot.time
        is_running = latest.part not in self._finished
        return step_s <= 0 or (is_running and step_s < _OVERDUE * (latest.snapshot.interval_s or 1))

    def _read(
        self, part: _Part, since: float, until: float
    ) -> Iterator[tuple[float, _Part, Snapshot | None]]:
        yield part.start, part, None  # holds the file's place in the merge, without opening it
        with Recording(part.path) as recording:
            is_whole = since <= part.start and part.end <= until
            for snapshot in recording if is_whole else recording.during(since, until):
                yield snapshot.time, part, snapshot
        self._finished.add(part)
        self.notes += (note if self._is_single else f"{shown(part.path)}: {note}" for note in recording.notes)


def _distinct(paths: Sequence[str]) -> list[str]:
    """Each file once, as when two patterns match it."""
    return list({(found.st_dev, found.st_ino): path for path in paths for found in [os.stat(path)]}.values())
