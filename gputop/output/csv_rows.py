"""Snapshots as tidy CSV: a row for each sample of each GPU, and an empty cell for unknown."""

import csv
import datetime
import functools
import operator
import re
from typing import IO

from gputop.formatting.secrets import mask
from gputop.model import GROUP, Gpu, Snapshot, quantities

_READINGS = tuple(quantities(Gpu))
_COLUMNS = (
    *("timestamp", "time", "elapsed_s", "host", "index", "uuid", "name", "state"),
    *_READINGS,
    *("throttle_reasons", "lock_status", "process_count"),
    *("top_pid", "top_user", "top_command", "top_memory_mib"),
)
_readings = operator.attrgetter(*_READINGS)
# Where a cell starts, or would for a spreadsheet that splits at semicolons.
_FORMULA = re.compile(r"(^|;)(?=[\s\"]*[-=+@＝＋－＠])")


class CsvRows:
    """A writer of snapshots to one CSV file."""

    def __init__(self, file: IO[str], *, timed: bool, dated: bool) -> None:
        self._write = csv.writer(file, lineterminator="\n").writerow
        self._timed, self._dated = timed, dated
        self._start: float | None = None
        self._write(_COLUMNS)

    def add(self, snapshot: Snapshot) -> None:
        if self._start is None:
            self._start = snapshot.time
        for gpu in snapshot.gpus:
            at = snapshot.time if gpu.sampled_at is None or gpu.error else gpu.sampled_at
            names = (
                as_text(snapshot.host),
                gpu.index,
                as_text(gpu.uuid),
                as_text(gpu.name),
                as_text(gpu.state),
            )
            reasons = gpu.throttle_reasons and as_text(" ".join(gpu.throttle_reasons))
            lock = gpu.lock and as_text(gpu.lock.status)
            self._write(
                (
                    *self._times(at, at - self._start),
                    *names,
                    *_readings(gpu),
                    reasons or None,
                    lock,
                    *_top(gpu),
                )
            )

    def _times(self, at: float, elapsed: float) -> tuple[str | None, ...]:
        if not self._dated:
            return None, None, f"{elapsed:.3f}" if self._timed else None
        unix = f"{at:.3f}"
        minute, ms = divmod(int(unix.replace(".", "")), 60_000)
        return f"{_iso_minute(minute)}:{ms / 1000:06.3f}+00:00", unix, f"{elapsed:.3f}"


@functools.lru_cache(maxsize=16)
def _iso_minute(minute: int) -> str:
    return datetime.datetime.fromtimestamp(60 * minute, datetime.timezone.utc).isoformat()[:16]


def _top(gpu: Gpu) -> tuple[float | str | None, ...]:
    """The number of processes, and the one that holds most memory."""
    if not gpu.processes:
        return 0 if gpu.processes_listed else None, None, None, None, None
    top = max(gpu.processes, key=lambda process: process.memory_mib or 0)
    if top.kind == GROUP:
        return None, None, as_text(top.user), None, top.memory_mib
    return len(gpu.processes), top.pid, as_text(top.user), _command(top.command), top.memory_mib


@functools.lru_cache(maxsize=1024)
def _command(command: str | None) -> str | None:
    return as_text(command and mask(command))


@functools.lru_cache(maxsize=4096)
def as_text(text: str | None) -> str | None:
    """An apostrophe keeps a spreadsheet from running text as a formula."""
    return text and _FORMULA.sub(r"\1'", text)
