"""The file that a recorder holds open, which other programs may empty, edit, delete, replace or move."""

import contextlib
import os
import sqlite3
from typing import NamedTuple

from gputop.recording.clock import Stamped
from gputop.recording.database import StrPath, open_to_write
from gputop.recording.encoder import Encoder

_HEADER_BYTES = 100  # SQLite's, in which every change of the file's size or tables shows
_LAST_ROW = "SELECT id, time_ms FROM snapshot ORDER BY id DESC LIMIT 1"


class _FileState(NamedTuple):
    """What is compared to tell whether another program has written to the file."""

    size: int
    header: bytes
    modified_ns: int


class OpenRecording:
    """A recording that is open for writing. The constructor raises GputopError."""

    def __init__(self, path: StrPath) -> None:
        self._path = path
        self._encoder: Encoder | None = None
        self._first_id: int | None = None  # of the first snapshot written
        self._last_row: tuple[int, int] | None = None  # the id and time of the last
        with contextlib.ExitStack() as cleanup:
            self.connection, self._descriptor = open_to_write(path, cleanup)
            self._as_left, self._data_version = self._state(), self._others_commits()
            self._cleanup = cleanup.pop_all()

    def write(self, batch: list[Stamped]) -> None:
        encoder, self._encoder = self._encoder or Encoder(self.connection), None
        try:
            encoder.write(batch)
        finally:
            self._as_left = self._state()
        last_row = self.connection.execute(_LAST_ROW).fetchone()
        self._encoder, self._last_row = encoder, last_row
        self._first_id = self._first_id or last_row[0] - len(batch) + 1

    def check(self) -> None:
        """Raises sqlite3.DatabaseError if it is damaged. It reads the whole file."""
        if self.connection.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
            raise sqlite3.DatabaseError("it is damaged")

    def take_over(self, earlier: "OpenRecording") -> int:
        """How many of the snapshots that `earlier` wrote are in this file. They count as its own now."""
        row, query = earlier._last_row, "SELECT 1 FROM snapshot WHERE id = ? AND time_ms = ?"
        if row is None or self.connection.execute(query, row).fetchone() is None:
            return 0
        self._first_id, self._last_row = earlier._first_id, row
        query = "SELECT count(*) FROM snapshot WHERE id BETWEEN ? AND ?"
        return int(self.connection.execute(query, (self._first_id, row[0])).fetchone()[0])

    def fate(self) -> str | None:
        """What another program has done to it, as in "it was emptied". None if it is as we left it."""
        held = os.fstat(self._descriptor)
        try:
            is_in_place = os.path.samestat(held, os.stat(self._path))
        except FileNotFoundError:
            return "moved" if held.st_nlink else "deleted"
        if not is_in_place:
            return "moved" if held.st_nlink else "replaced"
        header = os.pread(self._descriptor, _HEADER_BYTES, 0)
        # A write that follows a truncation leaves zeros where the second page, a table's root, began.
        second_page = os.pread(self._descriptor, 1, int.from_bytes(header[16:18], "big"))
        if held.st_size < self._as_left.size or second_page == b"\0" or not any(header):
            return "cut short" if any(header) else "emptied"
        if header != self._as_left.header:
            return "overwritten"
        is_as_left = self._state() == self._as_left and self._others_commits() == self._data_version
        return None if is_as_left else "changed by another program"

    def close(self) -> None:
        self._cleanup.close()

    def abandon(self) -> None:
        """Closes it without the usual last write, and leaves no WAL to be applied to its successor."""
        with contextlib.suppress(sqlite3.Error):
            self.connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        self.connection.close()
        self.close()

    def _state(self) -> _FileState:
        held, header = os.fstat(self._descriptor), os.pread(self._descriptor, _HEADER_BYTES, 0)
        return _FileState(held.st_size, header, held.st_mtime_ns)

    def _others_commits(self) -> int:
        """A number that each of them changes, even while it is only in the WAL."""
        return int(self.connection.execute("PRAGMA data_version").fetchone()[0])
