"""Turns rows back into snapshots. A file may come from anywhere, so all that it holds is checked."""

import functools
import itertools
import json
import sqlite3
from collections.abc import Iterator
from typing import Any

from gputop.codec import from_plain
from gputop.model import Event, Gpu, Process, Snapshot, build
from gputop.recording import schema

_REMEMBERED_ROWS = 8192
LATEST_MS = 10**14
# The ids, in each table of samples, that belong to a run of snapshots.
_SAMPLE_IDS = {
    "snapshot": "min(id), max(id)",
    "gpu_sample": "min(first_gpu + 0), max(first_gpu + gpu_count - 1)",
    "process_sample": "min(first_process + 0), max(first_process + process_count - 1)",
}
_Values = dict[str, Any]


class DamageError(sqlite3.DatabaseError):
    """A recording's rows contradict one another, though SQLite can read them."""

    def __init__(self) -> None:
        super().__init__("it is damaged: a row is missing or makes no sense")


def reading(column: schema.StoredColumn) -> str:
    """SQL for a sample in its own unit, or NULL if it cannot be true."""
    if column.name in schema.WORDS:
        return schema.word(column.name)
    value = f"/ {column.scale}.0" if column.scale > 1 else "+ 0"
    return f'CASE WHEN "{column.name}" {_in_range(column)} THEN "{column.name}" {value} END'


def _in_range(column: schema.StoredColumn) -> str:
    return f"BETWEEN {int(column.low * column.scale)} AND {int(column.high * column.scale)}"


class Processes:
    """One host's processes, as its rows so far leave them."""

    def __init__(self) -> None:
        self.running: dict[int, dict[int, Process]] = {}  # by GPU row, then by process row
        self.listed: dict[int, tuple[Process, ...]] = {}


class Decoder:
    """A reader of snapshots from one open recording."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self.columns = {table: schema.columns(connection, table) for table in schema.TABLES}
        self._names = {table: [column.name for column in found] for table, found in self.columns.items()}
        self._readings = {
            table: "".join(f"{reading(column)}, " for column in found)
            for table, found in self.columns.items()
        }
        self.damaged_events = 0
        remembered = functools.lru_cache(_REMEMBERED_ROWS)
        self.host_status = remembered(self._host_status)
        self.gpu_status = remembered(self._gpu_status)
        self.process_facts = remembered(self._process_facts)

    def snapshots(self, first: int, last: int, hosts: dict[str, Processes]) -> Iterator[tuple[int, Snapshot]]:
        """Rows `first` to `last`, numbered. It holds no lock on the file while it yields."""
        rows = self._connection.execute(
            f"SELECT {self._readings['snapshot']} id, status_id, time_ms / 1e3, "
            "(position_ms - lag_ms) / 1e3, first_gpu + 0, gpu_count + 0, first_process + 0, "
            f"process_count + 0, all_processes FROM snapshot WHERE id BETWEEN ? AND ? "
            f"AND time_ms BETWEEN 0 AND {LATEST_MS} AND position_ms - lag_ms BETWEEN 0 AND {LATEST_MS}",
            (first, last),
        ).fetchall()
        names = self._names["snapshot"]
        links = [row[len(names) :] for row in rows]
        age = f"CASE WHEN abs(age_ms + 0.0) < {LATEST_MS} THEN age_ms / 1e3 END"
        gpu_start, gpu_rows = self._samples("gpu_sample", f"status_id, {age}", [link[4:6] for link in links])
        start, process_rows = self._samples("process_sample", "process_id, ended", [k[6:8] for k in links])
        events = self.events("snapshot_id BETWEEN ? AND ?", first, last)
        for row, link in zip(rows, links, strict=True):
            number, status, time, monotonic_s, first_gpu, gpu_count, first_process, count, whole = link
            values = self.host_status(status).copy()
            values.update(zip(names, row, strict=False))
            if whole or values["host"] not in hosts:
                hosts[values["host"]] = Processes()
            processes = hosts[values["host"]]
            if count:
                self._update(processes, process_rows[first_process - start : first_process - start + count])
            own = gpu_rows[first_gpu - gpu_start : first_gpu - gpu_start + gpu_count] if gpu_count else []
            values["time"], values["monotonic_s"] = time, monotonic_s
            values["gpus"] = self._gpus(own, time, processes)
            if number in events:
                values["events"] = tuple(events[number])
            yield number, build(Snapshot, values)

    def events(self, condition: str, *arguments: object) -> dict[int, list[Event]]:
        """By snapshot."""
        found: dict[int, list[Event]] = {}
        for link, plain in self._facts("event", f"{condition} ORDER BY 1, id", *arguments):
            if event := from_plain(Event, plain):
                found.setdefault(link, []).append(event)
            else:
                self.damaged_events += 1
        return found

    def impossible_readings(self, first: int, last: int) -> int:
        """How many rows of these snapshots hold a reading that cannot be true, and so reads as unknown."""
        total = 0
        for table, columns in self.columns.items():
            if schema.TABLES[table].samples and columns:
                wrong = " OR ".join(f'"{column.name}" NOT {_in_range(column)}' for column in columns)
                query = f"SELECT {_SAMPLE_IDS[table]} FROM snapshot WHERE id BETWEEN ? AND ?"
                ids = self._connection.execute(query, (first, last)).fetchone()
                query = f"SELECT count(*) FROM {table} WHERE id BETWEEN ? AND ? AND ({wrong})"
                total += self._connection.execute(query, ids).fetchone()[0]
        return total

    def _gpus(self, rows: list[Any], time: float, processes: Processes) -> tuple[Gpu, ...]:
        names, status_of, listed = self._names["gpu_sample"], self.gpu_status, processes.listed
        gpus = []
        for row in rows:
            gpu_id, status = status_of(row[-2])
            values = status.copy()
            values.update(zip(names, row))  # noqa: B905 (the keyword costs a tenth of the time here)
            values["sampled_at"] = None if row[-1] is None else time - row[-1]
            values["processes"] = listed.get(gpu_id, ())
            gpus.append(build(Gpu, values))
        return tuple(gpus)

    def _update(self, processes: Processes, rows: list[Any]) -> None:
        names = self._names["process_sample"]
        touched = set()
        for row in rows:
            gpu_id, facts = self.process_facts(row[-2])
            touched.add(gpu_id)
            running = processes.running.setdefault(gpu_id, {})
            if row[-1]:
                running.pop(row[-2], None)
            else:
                values = facts.copy()
                values.update(zip(names, row))  # noqa: B905
                values["idle_began_earlier"] = bool(values.get("idle_began_earlier"))
                running[row[-2]] = build(Process, values)
        for gpu_id in touched:
            processes.listed[gpu_id] = tuple(processes.running[gpu_id].values())

    def _samples(self, table: str, links: str, spans: list[Any]) -> tuple[int, list[Any]]:
        """The first id and the rows of some successive spans, each a first id and a count."""
        spans = [span for span in spans if span[1]]
        if not spans:
            return 0, []
        if not all(type(first) is type(count) is int for first, count in spans):
            raise DamageError
        ids = [range(first, first + count) for first, count in spans]
        if any(not one.start < one.stop <= after.start for one, after in itertools.pairwise(ids)):
            raise DamageError
        start, end = ids[0].start, ids[-1].stop
        query = f"SELECT {self._readings[table]} {links} FROM {table} WHERE id >= ? AND id < ? ORDER BY id"
        rows = self._connection.execute(query, (start, min(end, 2**62))).fetchall()
        if len(rows) != end - start:
            raise DamageError
        return start, rows

    def _host_status(self, row: int) -> _Values:
        return self._checked("host_status", self._one("host_status", row)[1] | {"time": 0})

    def _gpu_status(self, row: int) -> tuple[int, _Values]:
        gpu_id, status = self._one("gpu_status", row)
        return gpu_id, self._checked("gpu_status", self._one("gpu", gpu_id)[1] | status, "gpu_sample")

    def _process_facts(self, row: int) -> tuple[int, _Values]:
        gpu_id, facts = self._one("process", row)
        return gpu_id, self._checked("process", facts, "process_sample")

    def _checked(self, table: str, plain: _Values, samples: str | None = None) -> _Values:
        record: object = from_plain(schema.TABLES[table].record, plain)
        if record is None:
            raise DamageError
        # A copy that already has every key never needs to grow.
        return vars(record) | dict.fromkeys(self._names[samples] if samples else ())

    def _one(self, table: str, row: int) -> tuple[int, _Values]:
        found = self._facts(table, "id = ?", row)
        if not found:
            raise DamageError
        return found[0]

    def _facts(self, table: str, condition: str, *arguments: object) -> list[tuple[int, _Values]]:
        """Each row's link, and its fields as JSON would have them."""
        columns = self.columns[table]
        names = [(*schema.TABLES[table].links, "id")[0], *(f'{table}."{c.name}"' for c in columns)]
        rows = self._connection.execute(
            f"SELECT {', '.join(names)} FROM {table} WHERE {condition}", arguments
        )
        return [
            (link, {column.name: _plain(column, cell) for column, cell in zip(columns, cells, strict=True)})
            for link, *cells in rows
        ]


def _plain(column: schema.StoredColumn, cell: Any) -> Any:
    if column.flag and cell in (0, 1):
        return bool(cell)
    if column.nested and isinstance(cell, str):
        try:
            return json.loads(cell)
        except (ValueError, RecursionError):
            return None
    return cell
