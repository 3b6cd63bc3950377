"""Records snapshots on a thread of its own, so that a slow or full disk holds up nothing else."""

import contextlib
import itertools
import os
import sqlite3
import threading
from collections import deque

from gputop.errors import GputopError
from gputop.model import Snapshot, changed
from gputop.recording.clock import Clock, Stamped
from gputop.recording.database import StrPath, explain, open_to_write, shown
from gputop.recording.encoder import SNAPSHOTS_A_COMMIT, Encoder

_COMMIT_EVERY_S = 3
# GPUs and processes kept in memory while the file cannot be written: some 20 minutes of an 8-GPU node.
_BACKLOG = 50_000
_CLOSE_WAIT_S = 20


class Recorder:
    """Creates a recording or appends to one, or raises GputopError."""

    def __init__(self, path: StrPath) -> None:
        self.problem: str | None = None  # why recording is failing; it keeps trying
        self.written = 0  # snapshots that are safely in the file
        self.lost = 0  # and those that never will be
        self._name = shown(path)
        with contextlib.ExitStack() as cleanup:
            self._connection, self._descriptor = open_to_write(path, cleanup)
            try:
                self._clock = Clock(self._connection)
            except sqlite3.Error as error:
                raise GputopError(f"{self._cannot(explain(error))}. Choose another file.") from None
            self._cleanup = cleanup.pop_all()
        self._encoder: Encoder | None = None
        self._lock = threading.Lock()
        self._waiting: deque[Stamped] = deque()
        self._weight = 0
        self._interrupted: set[str] = set()  # hosts whose latest snapshot was lost
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._work, name="recorder", daemon=True)
        self._thread.start()

    def add(self, snapshot: Snapshot) -> None:
        """Never waits for the disk, and never raises."""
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

    def __enter__(self) -> "Recorder":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _work(self) -> None:
        with self._cleanup:
            while not self._closing.wait(_COMMIT_EVERY_S if self.written or self.problem else 0.2):
                self._flush()
            self._flush()

    def _flush(self) -> None:
        while self._waiting:
            with self._lock:
                batch = list(itertools.islice(self._waiting, SNAPSHOTS_A_COMMIT))
            try:
                self._write(batch)
            except (OSError, sqlite3.DatabaseError) as error:
                self.problem = self._cannot(explain(error))
                return
            except (ValueError, OverflowError) as error:  # a value that no retry would get in
                self.problem = self._cannot(explain(error))
                self._settle(batch, written=False)
            else:
                self.problem = None
                self._settle(batch, written=True)

    def _write(self, batch: list[Stamped]) -> None:
        if not os.fstat(self._descriptor).st_nlink:
            raise OSError("it was deleted")
        encoder, self._encoder = self._encoder or Encoder(self._connection), None
        encoder.write(batch)
        self._encoder = encoder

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
