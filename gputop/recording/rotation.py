"""Sets a recording aside at the end of each period, and deletes the old ones that it set aside."""

import contextlib
import itertools
import os
import sqlite3
import time
from datetime import datetime, timedelta
from pathlib import Path

from gputop.errors import GputopError
from gputop.recording.database import StrPath, explain, open_to_read, shown

_DAY_S = 86_400
_SIDE_FILES = ("-wal", "-shm")
# All of it must still be true of a file that is to be deleted, so a copy or a renamed file is safe.
_MARK = "CREATE TABLE IF NOT EXISTS rotation (source BLOB, name BLOB, inode TEXT, last_snapshot INTEGER)"
_IS_MARKED = (
    "SELECT 1 FROM rotation WHERE (source, name, inode) = (?, ?, ?) "
    "AND last_snapshot IS (SELECT max(id) FROM snapshot)"
)


class Rotation:
    """When and how one recording is set aside. Periods follow the local clock, so a day ends at midnight.

    Without `keep_s`, nothing is deleted.
    """

    def __init__(self, path: StrPath, every_s: float, keep_s: float | None = None) -> None:
        self.every_s, self._keep_s = every_s, keep_s
        self._path = Path(os.path.realpath(path))

    def is_due(self, last_written: float, now: float) -> bool:
        return self._period(last_written) != self._period(now)

    def mark(self, connection: sqlite3.Connection, last_written: float) -> Path:
        """Chooses a free name for the recording, and notes in it that it was rotated to that name."""
        began = datetime(1970, 1, 1) + timedelta(seconds=self._period(last_written) * self.every_s)
        stamp = began.strftime("%Y-%m-%dT%H%M%S" if self.every_s % _DAY_S else "%Y-%m-%d")
        names = (
            self._path.with_name(
                f"{self._path.stem}-{stamp}{f'_{number}' if number > 1 else ''}{self._path.suffix}"
            )
            for number in itertools.count(1)
        )
        target = next(name for name in names if not os.path.lexists(name))
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            connection.execute(_MARK)
            identity = self._identity(target, self._path.stat())
            connection.execute("INSERT INTO rotation SELECT ?, ?, ?, max(id) FROM snapshot", identity)
        return target

    def move(self, target: Path) -> None:
        """Renames the closed recording. A reader may hold its side files, so they must not pass on."""
        os.rename(self._path, target)
        for suffix in _SIDE_FILES:
            side = Path(f"{self._path}{suffix}")
            with contextlib.suppress(FileNotFoundError):
                if suffix == "-wal" and side.stat().st_size:
                    side.rename(f"{target}{suffix}")
                else:
                    side.unlink()

    def delete_old(self) -> list[str]:
        """Returns what could not be done, as sentences without their full stops."""
        if self._keep_s is None:
            return []
        try:
            names = [name for name in os.listdir(self._path.parent) if name.startswith(f"{self._path.stem}-")]
        except OSError as error:
            return [f"cannot look for old recordings in {shown(self._path.parent)}: {explain(error)}"]
        problems = []
        for path in map(self._path.with_name, names):
            if self._is_expired(path, time.time() - self._keep_s):
                try:
                    for suffix in ("", *_SIDE_FILES):
                        Path(f"{path}{suffix}").unlink(missing_ok=True)
                except OSError as error:
                    problems.append(f"cannot delete {shown(path)}: {explain(error)}")
        return problems

    def _is_expired(self, path: Path, oldest: float) -> bool:
        try:
            found = path.lstat()
            if found.st_mtime > oldest:
                return False
            with contextlib.ExitStack() as cleanup:
                marks = open_to_read(path, cleanup).execute(_IS_MARKED, self._identity(path, found))
                return bool(marks.fetchall())
        except (OSError, sqlite3.Error, GputopError):
            return False

    def _identity(self, target: Path, found: os.stat_result) -> tuple[bytes, bytes, str]:
        return os.fsencode(self._path.name), os.fsencode(target.name), str(found.st_ino)

    def _period(self, at: float) -> int:
        return int((at + time.localtime(at).tm_gmtoff) // self.every_s)
