"""The file that a recorder holds open, which other programs may empty, delete, replace or move."""

import contextlib
import os
import sqlite3

from gputop.recording.clock import Stamped
from gputop.recording.database import StrPath, open_to_write
from gputop.recording.encoder import Encoder

_HEADER_BYTES = 100  # SQLite's, in which every change of the file's size or tables shows
_LAST_ROW = "SELECT id, time_ms FROM snapshot ORDER BY id DESC LIMIT 1"


class OpenRecording:
    """A recording that is open for writing. The constructor raises GputopError."""

    def __init__(self, path: StrPath) -> None:
        self._path = path
        self._encoder: Encoder | None = None
        self.last_row: tuple[int, int] | None = None  # the id and time of the last snapshot written
        with contextlib.ExitStack() as cleanup:
            self.connection, self._descriptor = open_to_write(path, cleanup)
            self._as_left = self._start()
            self._cleanup = cleanup.pop_all()

    def write(self, batch: list[Stamped]) -> None:
        encoder, self._encoder = self._encoder or Encoder(self.connection), None
        try:
            encoder.write(batch)
        finally:
            self._as_left = self._start()
        self._encoder, self.last_row = encoder, self.connection.execute(_LAST_ROW).fetchone()

    def has(self, row: tuple[int, int] | None) -> bool:
        query = "SELECT 1 FROM snapshot WHERE id = ? AND time_ms = ?"
        return row is not None and self.connection.execute(query, row).fetchone() is not None

    def fate(self) -> str | None:
        """What another program has done to it, as in "it was emptied". None if it is as we left it."""
        held = os.fstat(self._descriptor)
        try:
            is_in_place = os.path.samestat(held, os.stat(self._path))
        except FileNotFoundError:
            return "moved" if held.st_nlink else "deleted"
        if not is_in_place:
            return "moved" if held.st_nlink else "replaced"
        size, header = self._start()
        # A write that follows a truncation leaves zeros where the second page, a table's root, began.
        second_page = os.pread(self._descriptor, 1, int.from_bytes(header[16:18], "big"))
        if size < self._as_left[0] or second_page == b"\0" or not any(header):
            return "cut short" if any(header) else "emptied"
        return None if header == self._as_left[1] else "overwritten"

    def close(self) -> None:
        self._cleanup.close()

    def abandon(self) -> None:
        """Closes it without the usual last write, and leaves no WAL to be applied to its successor."""
        with contextlib.suppress(sqlite3.Error):
            self.connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        self.connection.close()
        self.close()

    def _start(self) -> tuple[int, bytes]:
        return os.fstat(self._descriptor).st_size, os.pread(self._descriptor, _HEADER_BYTES, 0)
