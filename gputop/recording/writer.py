"""Records snapshots on a thread of its own, so that a slow or full disk holds up nothing else."""

import itertools
import sqlite3
import threading
import time
from collections import deque

from gputop.errors import GputopError
from gputop.formatting.text import count
from gputop.model import Snapshot, changed
from gputop.recording.clock import Clock, Stamped
from gputop.recording.database import StrPath, explain, shown
from gputop.recording.encoder import SNAPSHOTS_A_COMMIT
from gputop.recording.open_recording import OpenRecording
from gputop.recording.rotation import Rotation

_COMMIT_EVERY_S = 3
# GPUs and processes kept in memory while the file cannot be written: some 20 minutes of an 8-GPU node.
_BACKLOG = 50_000
_CLOSE_WAIT_S = 20
_ROTATED = "rotated"


class Recorder:
    """Creates a recording or appends to one, or raises GputopError.

    If another program takes the file away, as logrotate does, it opens the path again.
    """

    def __init__(self, path: StrPath, rotation: Rotation | None = None) -> None:
        self.problem: str | None = None  # why recording is failing; it keeps trying
        self.written = 0  # snapshots that are safely in the file
        self.lost = 0  # and those that never will be
        self.rotated = 0  # and those in the files that it has rotated
        self.warnings: list[str] = []  # what could not be rotated or deleted
        self.restarts: list[str] = []  # for each time that the file was taken away, what happened
        self._path, self._name = path, shown(path)
        self._file, self._clock = self._open()
        self._rotation, self._written_at = rotation, self._clock.stopped_at
        self._fate: str | None = None  # what happened to `_file`, until the path is open again
        self._loss: str | None = None
        self._lock = threading.Lock()
        self._waiting: deque[Stamped] = deque()
        self._weight = 0
        self._interrupted: set[str] = set()  # hosts whose latest snapshot was lost
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._work, name="recorder", daemon=True)
        self._thread.start()

    def add(self, snapshot: Snapshot) -> None:
        """Queues a snapshot. Never waits for the disk, and never raises."""
        with self._lock:
            if self._closing.is_set():
                return
            if self._weight > _BACKLOG:
                self.problem = self.problem or self._cannot("the disk is not keeping up")
                self._lose(snapshot)
                return
            if snapshot.host in self._interrupted:
                self._interrupted.remove(snapshot.host)
                snapshot = changed(snapshot, resumed=True)
            self._waiting.append(self._clock.stamp(snapshot))
            self._weight += _weight(snapshot)

    def close(self) -> None:
        """Writes what is left. If that fails, `problem` says why."""
        if self._closing.is_set():
            return
        self._closing.set()
        self._thread.join(_CLOSE_WAIT_S)
        with self._lock:
            if self._waiting:
                self.lost += len(self._waiting)
                self.problem = self.problem or self._cannot("the disk is not answering")
            self.problem = self._loss or self.problem

    def __enter__(self) -> "Recorder":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open(self, *, suspect: bool = False) -> tuple[OpenRecording, Clock]:
        file = OpenRecording(self._path)
        try:
            if suspect:
                file.check()
            return file, Clock(file.connection)
        except sqlite3.Error as error:
            file.close()
            raise GputopError(f"{self._cannot(explain(error))}. Choose another file.") from None

    def _work(self) -> None:
        every_s = min(_COMMIT_EVERY_S, self._rotation.every_s / 2) if self._rotation else _COMMIT_EVERY_S
        try:
            if self._rotation:
                self.warnings += self._rotation.delete_old()
            while not self._closing.wait(every_s if self.written or self.problem else 0.2):
                self._flush()
            self._flush()
        finally:
            self._file.close()

    def _flush(self) -> None:
        try:
            self._check_file()
            if self._waiting:  # so that no file is left empty
                self._rotate_if_due()
            while self._waiting:
                self._write_batch()
                self._check_file()
        except (OSError, sqlite3.DatabaseError) as error:
            self.problem = self._cannot(explain(error))
        except GputopError as error:
            self.problem = str(error).rstrip(".")

    def _rotate_if_due(self) -> None:
        """Rotates at the end of a period.

        If the file cannot be rotated it grows on, until the end of the next period.
        """
        rotation, written_at, self._written_at = self._rotation, self._written_at, time.time()
        if rotation is None or written_at is None or not rotation.is_due(written_at, self._written_at):
            return
        try:
            target = rotation.mark(self._file.connection, written_at)
            self._fate = _ROTATED
            self._file.close()
            rotation.move(target)
        except (OSError, sqlite3.Error) as error:
            self.warnings.append(f"cannot rotate {self._name}: {explain(error)}")
        self.warnings += rotation.delete_old()
        self._check_file()

    def _write_batch(self) -> None:
        with self._lock:
            batch = list(itertools.islice(self._waiting, SNAPSHOTS_A_COMMIT))
        try:
            self._file.write(batch)
        except (ValueError, OverflowError) as error:  # a value that no retry would get in
            self.problem = self._cannot(explain(error))
            self._settle(batch, written=False)
        else:
            self.problem = None
            self._settle(batch, written=True)

    def _check_file(self) -> None:
        """Opens the path again if the file is no longer ours, and writes off what went with it."""
        self._fate = self._fate or self._file.fate()
        if self._fate is None:
            return
        earlier = self._file
        earlier.abandon()
        try:
            self._file, clock = self._open(suspect=True)
        except GputopError:
            self._write_off(self.written)
            raise
        self._write_off(self.written - self._file.take_over(earlier))  # none, if an index was added, say
        with self._lock:
            self._fate, self._clock = None, clock
            self._waiting = deque(clock.stamp(stamped.snapshot) for stamped in self._waiting)

    def _write_off(self, gone: int) -> None:
        """This many of the snapshots written are no longer in the file."""
        if gone <= 0:
            return
        with self._lock:
            self.written -= gone
            if self._fate == _ROTATED:
                self.rotated += gone
            elif self._fate == "moved":
                self.restarts.append(f"{self._name} was moved, with {count(gone, 'snapshot')}")
            else:
                self._loss = f"{self._name} lost {count(gone, 'snapshot')}: it was {self._fate}"
                self.lost += gone
                self.restarts.append(self._loss)

    def _settle(self, batch: list[Stamped], *, written: bool) -> None:
        with self._lock:
            for stamped in batch:
                self._waiting.popleft()
                self._weight -= _weight(stamped.snapshot)
                if written:
                    self.written += 1
                else:
                    self._lose(stamped.snapshot)

    def _lose(self, snapshot: Snapshot) -> None:
        self.lost += 1
        self._interrupted.add(snapshot.host)

    def _cannot(self, cause: str) -> str:
        return f"cannot record to {self._name}: {cause}"


def _weight(snapshot: Snapshot) -> int:
    return 1 + sum(1 + len(gpu.processes) for gpu in snapshot.gpus)
