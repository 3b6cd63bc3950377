"""Turns snapshots into rows."""

import itertools
import json
import operator
import sqlite3
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from gputop.codec import to_plain
from gputop.formatting.secrets import mask
from gputop.model import Gpu, Process, Snapshot
from gputop.recording import schema
from gputop.recording.clock import Clock, Stamped

# All of a host's processes are written this often, which is also as far as a seek must look back.
WHOLE_EVERY_MS = 9_950
_WHOLE_EVERY_SNAPSHOTS = 100
_SPARE_MEMORIES = 20_000  # rows of facts that may come again, as the wording of a reason does
SNAPSHOTS_A_COMMIT = 100


class _Rows:
    """The rows on their way into one table."""

    def __init__(self, connection: sqlite3.Connection, table: str) -> None:
        self.table = table
        self._columns = schema.columns(connection, table)
        fields = [column.name for column in self._columns]
        self.values: Callable[[object], tuple[Any, ...]] = operator.attrgetter(*fields)
        self._ranges = [(c.name, c.low, c.high, c.scale) for c in self._columns if c.name not in schema.WORDS]
        self._words = [
            (name, {word: place for place, word in enumerate(schema.WORDS[name])})
            for name in fields
            if name in schema.WORDS
        ]
        fields.sort(key=schema.WORDS.__contains__)  # as `add_sample` gives them
        names = ["id", *schema.TABLES[table].links, *(f'"{name}"' for name in fields)]
        self.insert = f"INSERT INTO {table} ({', '.join(names)}) VALUES ({', '.join('?' * len(names))})"
        self.next_id: int = connection.execute(f"SELECT ifnull(max(id), 0) + 1 FROM {table}").fetchone()[0]
        self.waiting: list[tuple[Any, ...]] = []

    def add_sample(self, record: object, *links: int | None) -> int:
        readings = [
            None
            if (value := getattr(record, name)) is None or not low <= value <= high
            else round(value * by)
            for name, low, high, by in self._ranges
        ]
        readings += [places.get(getattr(record, name)) for name, places in self._words]
        return self._add(links, readings)

    def add_facts(self, record: object, *links: int) -> int:
        return self._add(links, map(_cell, self._columns, self.values(record)))

    def _add(self, links: Iterable[int | None], cells: Iterable[Any]) -> int:
        self.waiting.append((self.next_id, *links, *cells))
        self.next_id += 1
        return self.next_id - 1


def _cell(column: schema.StoredColumn, value: Any) -> Any:
    if value is None:
        return None
    if column.nested:
        return json.dumps(to_plain(value), separators=(",", ":"))
    if column.name in ("command", "label", "error", "text"):  # an event's text quotes a command in short
        return mask(value, shortened=column.name == "text")
    return value


@dataclass
class _WrittenHost:
    """What the file already says about a host."""

    known: dict[tuple[Any, ...], int] = field(default_factory=dict)  # rows of facts, by content
    memory: dict[int, tuple[Any, ...]] = field(default_factory=dict)  # `_essentials`, by process row
    whole_at_ms: int | None = None
    since_whole: int = 0

    def row_of(self, rows: _Rows, record: object, *links: int) -> int:
        key = (rows.table, links, rows.values(record))
        row = self.known.get(key)
        if row is None:
            row = self.known[key] = rows.add_facts(record, *links)
        return row

    def begin(self, position_ms: int) -> bool:
        """Whether this snapshot lists all processes."""
        self.since_whole += 1
        recent = self.whole_at_ms is not None and position_ms - self.whole_at_ms < WHOLE_EVERY_MS
        if recent and self.since_whole < _WHOLE_EVERY_SNAPSHOTS:
            return False
        self.whole_at_ms, self.since_whole = position_ms, 0
        return True


class Encoder:
    """The writer of rows to one recording. It remembers what it wrote, so replace it after a failed write."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._rows = {table: _Rows(connection, table) for table in schema.TABLES}
        self._hosts: dict[str, _WrittenHost] = {}

    def write(self, snapshots: Iterable[Stamped]) -> None:
        """Writes the snapshots in one commit."""
        for stamped in snapshots:
            self._add(stamped)
        with self._connection:
            self._connection.execute("BEGIN IMMEDIATE")
            for rows in self._rows.values():
                if rows.waiting:
                    self._connection.executemany(rows.insert, rows.waiting)
                    rows.waiting.clear()

    def _add(self, stamped: Stamped) -> None:
        snapshot, rows = stamped.snapshot, self._rows
        host = self._hosts.get(snapshot.host) or self._hosts.setdefault(snapshot.host, _WrittenHost())
        whole = host.begin(stamped.position_ms)
        if whole and len(host.known) > 2 * len(host.memory) + _SPARE_MEMORIES / len(self._hosts):
            _forget_the_past(host)
        time_ms = round(snapshot.time * 1000)
        first_gpu, first_process = rows["gpu_sample"].next_id, rows["process_sample"].next_id
        processes: dict[int, Process] = {}
        for gpu in snapshot.gpus:
            gpu_id = self._add_gpu(host, gpu, time_ms)
            processes.update({host.row_of(rows["process"], p, gpu_id): p for p in gpu.processes})
        self._add_processes(host, processes, whole)
        process_count = rows["process_sample"].next_id - first_process
        snapshot_id = rows["snapshot"].add_sample(
            snapshot,
            host.row_of(rows["host_status"], snapshot),
            time_ms,
            stamped.position_ms,
            stamped.lag_ms,
            first_gpu,
            len(snapshot.gpus),
            first_process if process_count else None,
            process_count,
            int(whole),
        )
        for event in snapshot.events:
            rows["event"].add_facts(event, snapshot_id)

    def _add_gpu(self, host: _WrittenHost, gpu: Gpu, time_ms: int) -> int:
        gpu_id = host.row_of(self._rows["gpu"], gpu)
        age_ms = None if gpu.sampled_at is None else time_ms - round(gpu.sampled_at * 1000)
        self._rows["gpu_sample"].add_sample(gpu, host.row_of(self._rows["gpu_status"], gpu, gpu_id), age_ms)
        return gpu_id

    def _add_processes(self, host: _WrittenHost, processes: dict[int, Process], whole: bool) -> None:
        samples, before = self._rows["process_sample"], host.memory
        host.memory = {row: _essentials(process) for row, process in processes.items()}
        for row in sorted(before.keys() - processes.keys()):
            samples.add_sample(Process(0), row, 1)
        for row, process in processes.items():
            if whole or host.memory[row] != before.get(row):
                samples.add_sample(process, row, 0)


def _essentials(process: Process) -> tuple[Any, ...]:
    """What is written as soon as it changes. The rest waits until all processes are written."""
    halted = process.status if process.status in ("stopped", "zombie", "ended") else None
    return process.memory_mib, process.memory_peak_mib, halted


def write_all(connection: sqlite3.Connection, snapshots: Iterable[Snapshot]) -> None:
    """Writes the snapshots on the caller's thread, in batches."""
    encoder, stamped = Encoder(connection), map(Clock(connection).stamp, snapshots)
    while batch := list(itertools.islice(stamped, SNAPSHOTS_A_COMMIT)):
        encoder.write(batch)


def _forget_the_past(host: _WrittenHost) -> None:
    """Keeps only the rows that must not be written anew: the GPUs', and those of running processes."""
    host.known = {
        key: row
        for key, row in host.known.items()
        if key[0] == "gpu" or (key[0] == "process" and row in host.memory)
    }
