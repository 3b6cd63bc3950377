"""What the readers of all kinds of log have in common."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from gputop.sources.logs.lines import LogLine
from gputop.sources.logs.notes import LogError, Notes
from gputop.sources.logs.timeline import Draft
from gputop.sources.logs.times import TimeReader

MAX_GPUS = 1024
LOST_CELL = re.compile("GPU is lost|GPU requires reset", re.IGNORECASE)
_NO_HANDLE = re.compile(
    r"Unable to determine the device handle for GPU ?(?:(\d{1,4})(?:: |\s*$))?"
    r"(?:[\da-f]{4,8}:([\da-f]{2}:[\da-f]{2}\.\d))?",
    re.IGNORECASE,
)
_MAX_BEFORE_A_SAMPLE = 100_000
_MAX_BETWEEN_SAMPLES = 1_000_000  # a failed driver's complaint, once a second for over a week


@dataclass(frozen=True)
class Hints:
    """What the user says of a log that cannot say it itself."""

    columns: str | None = None
    interval: float | None = None
    dates: str | None = None  # one of DATE_ORDERS
    gpu_count: int | None = None


class LogInput(NamedTuple):
    """What a reader works from."""

    lines: Iterator[LogLine]
    hints: Hints
    notes: Notes
    date_order: Callable[[], str | None]  # one of DATE_ORDERS; it may read the whole file to tell


class LogReader(ABC):
    """One pass over one kind of log. The constructor reads its start, and raises LogError."""

    times: TimeReader | None  # None if the log has none

    @abstractmethod
    def __iter__(self) -> Iterator[Draft]:
        """Each host's snapshots, oldest first."""


class LostGpu(NamedTuple):
    """The GPU that nvidia-smi names in the line that it prints in place of a lost GPU's readings."""

    number: int | None
    bus: str | None  # such as c2:00.0


def lost_gpu(line: str) -> LostGpu | None:
    match = _NO_HANDLE.search(line)
    return match and LostGpu(int(match[1]) if match[1] else None, match[2] and match[2].lower())


def check_sample_due(line: int, last_sample_line: int) -> None:
    """Refuses a log that goes on for too long without a sample. Before the first, its line is 0."""
    if line - last_sample_line > (_MAX_BETWEEN_SAMPLES if last_sample_line else _MAX_BEFORE_A_SAMPLE):
        raise LogError(
            f"it passes the limit on lines in a row with no sample at line {line:,}. "
            "Check that this is a GPU log, or cut those lines out."
        )


def too_many_gpus(line: int) -> LogError:
    return LogError(f"it has more than the limit of {MAX_GPUS:,} GPUs by line {line:,}. Split it.")


def settle_times(times: TimeReader | None, interval: float | None, notes: Notes) -> TimeReader | None:
    """The log's own times, unless `--interval` is finer than they are. It says which are used."""
    if not times:
        if not interval:
            notes.say("The log has no times. Add --interval S for duration, energy and time by state.")
    elif times.resolution_s and interval and interval < times.resolution_s:
        notes.say("The log's times have no seconds, so --interval is used in their place.")
        return None
    elif times.resolution_s:
        notes.say("The log's times have no seconds. If samples came faster, add --interval S.")
    elif interval:
        notes.say("The log has its own times, so --interval is not used.")
    return times
