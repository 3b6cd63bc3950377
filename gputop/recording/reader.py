"""Reads a recording, which may still be growing."""

import contextlib
import sqlite3
from collections.abc import Iterable, Iterator

from gputop.errors import GputopError
from gputop.formatting.text import count
from gputop.model import Snapshot
from gputop.recording import schema
from gputop.recording.database import StrPath, explain, open_to_read, shown
from gputop.recording.decoder import LATEST_MS, Decoder, Processes
from gputop.recording.encoder import WHOLE_EVERY_MS, write_all

# Few enough that a writer without WAL never waits long for the lock.
_SNAPSHOTS_A_READ = 128


class Recording:
    """An open recording. It iterates its snapshots, oldest first, up to the last that was there by then."""

    def __init__(self, path: StrPath, snapshots: Iterable[Snapshot] | None = None) -> None:
        """Given `snapshots`, it holds those in a temporary file, and `path` is only its name."""
        self.notes: list[str] = []  # on damage, complete once it has been read
        self._name = shown(path)
        self._cleanup = contextlib.ExitStack()
        with self.explained(), contextlib.ExitStack() as cleanup:
            self.connection = open_to_read(path, cleanup) if snapshots is None else _hold(snapshots, cleanup)
            self.decoder = Decoder(self.connection)
            self._cleanup = cleanup.pop_all()

    def __iter__(self) -> Iterator[Snapshot]:
        return self._read(*self.rows())

    def span(self) -> tuple[float, float] | None:
        """The earliest and the latest of its Unix times, if it has any."""
        query = "SELECT min(time_ms) / 1e3, max(time_ms) / 1e3 FROM snapshot WHERE time_ms BETWEEN 0 AND ?"
        with self.explained():
            start, end = self.connection.execute(query, (LATEST_MS,)).fetchone()
        return None if start is None else (start, end)

    def during(self, since: float, until: float) -> Iterator[Snapshot]:
        """The snapshots of that time, after enough earlier ones for every host's processes to be complete."""
        with self.explained():
            query = "SELECT min(id), max(id) FROM snapshot WHERE time_ms / 1e3 BETWEEN ? AND ?"
            first, last = self.connection.execute(query, (since, until)).fetchone()
            if first is None:
                return iter(())
            query = (
                "SELECT id FROM snapshot WHERE id < ? AND position_ms < "
                "(SELECT position_ms - ? FROM snapshot WHERE id = ?) ORDER BY id DESC LIMIT 1"
            )
            earlier = self.connection.execute(query, (first, WHOLE_EVERY_MS, first)).fetchone()
        return self._read(earlier[0] if earlier else self.rows()[0], last)

    def _read(self, first: int, last: int) -> Iterator[Snapshot]:
        read = self.decoder.damaged_events = 0
        for _, snapshot in self.between(first, last):
            read += 1
            yield snapshot
        with self.explained():
            query = "SELECT count(*) FROM snapshot WHERE id BETWEEN ? AND ?"
            (stored,) = self.connection.execute(query, (first, last)).fetchone()
            damage = [
                ("Skipped {}, whose time cannot be true.", stored - read, "damaged snapshot"),
                ("Skipped {}.", self.decoder.damaged_events, "damaged event"),
                (
                    "Took impossible readings in {} as unknown.",
                    self.decoder.impossible_readings(first, last),
                    "damaged row",
                ),
            ]
        self.notes = [sentence.format(count(total, noun)) for sentence, total, noun in damage if total]

    def rows(self) -> tuple[int, int]:
        """The numbers of the first and the last snapshot: (1, 0) if there is none."""
        query = "SELECT (SELECT min(id) FROM snapshot), (SELECT max(id) FROM snapshot)"
        with self.explained():
            first, last = self.connection.execute(query).fetchone()
        return (first, last) if type(first) is type(last) is int else (1, 0)

    def between(self, first: int, last: int) -> Iterator[tuple[int, Snapshot]]:
        """Numbered snapshots. A host's processes are complete from its first `all_processes` row on."""
        hosts: dict[str, Processes] = {}
        with self.explained():
            while True:
                query = "SELECT min(id) FROM snapshot WHERE id BETWEEN ? AND ?"
                (start,) = self.connection.execute(query, (first, last)).fetchone()
                if start is None:
                    return
                end = min(start + _SNAPSHOTS_A_READ - 1, last)
                yield from self.decoder.snapshots(start, end, hosts)
                if end == last:
                    return
                first = end + 1

    @contextlib.contextmanager
    def explained(self) -> Iterator[None]:
        """Turns what can go wrong with the file into a GputopError."""
        try:
            yield
        except (OSError, sqlite3.OperationalError) as error:
            raise GputopError(f"cannot read {self._name}: {explain(error)}. Check the file.") from None
        except sqlite3.DatabaseError as error:
            raise GputopError(
                f"cannot read {self._name}: {explain(error)}. "
                "Copy it again, or try the .recover command of sqlite3."
            ) from None

    def close(self) -> None:
        self._cleanup.close()

    def __del__(self) -> None:
        self.close()

    def __enter__(self) -> "Recording":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _hold(snapshots: Iterable[Snapshot], cleanup: contextlib.ExitStack) -> sqlite3.Connection:
    # With no name SQLite unlinks the file at once, so not even kill -9 leaves it behind.
    connection = sqlite3.connect("", isolation_level=None, check_same_thread=False)
    cleanup.callback(connection.close)
    try:
        schema.prepare(connection)
        write_all(connection, snapshots)
    except sqlite3.OperationalError as error:
        raise GputopError(
            f"cannot write a temporary file: {explain(error)}. Set TMPDIR to another folder."
        ) from None
    return connection
