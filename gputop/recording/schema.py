"""The tables of a recording, which docs/recording-format.md describes.

Their columns come from the model. A field that a file lacks is added when it is next written to, and a
column that the model lacks is left alone, so neither needs a new VERSION. The file, not this module, has
the last word on which table holds a field and to how many decimals.
"""

import dataclasses
import sqlite3
import sys
import typing
from typing import Any, NamedTuple

from gputop.model import PROCESS_STATUSES, Event, Gpu, Process, Snapshot, quantities

VERSION = 1
APPLICATION_ID = int.from_bytes(b"GPUt", "big")


class Table(NamedTuple):
    """One table of a recording, and the class of the model that its rows hold."""

    record: type
    links: tuple[str, ...]  # its own whole-number columns, between `id` and the record's fields
    samples: bool = False  # scaled whole numbers, a row each time; the others get a row when it differs


TABLES = {
    "host_status": Table(Snapshot, ()),
    "snapshot": Table(
        Snapshot,
        (
            "status_id",
            "time_ms",
            "position_ms",
            "lag_ms",
            "first_gpu",
            "gpu_count",
            "first_process",
            "process_count",
            "all_processes",
        ),
        samples=True,
    ),
    "gpu": Table(Gpu, ()),
    "gpu_status": Table(Gpu, ("gpu_id",)),
    "gpu_sample": Table(Gpu, ("status_id", "age_ms"), samples=True),
    "process": Table(Process, ("gpu_id",)),
    "process_sample": Table(Process, ("process_id", "ended"), samples=True),
    "event": Table(Event, ("snapshot_id",)),
}

# Fields that links stand for.
_LINKED = {Snapshot: {"time", "monotonic_s", "events", "gpus"}, Gpu: {"sampled_at", "processes"}}
# The table for a record's quantities, and the one for its other fields. Then the exceptions.
_HOMES = {
    Snapshot: ("snapshot", "host_status"),
    Gpu: ("gpu_sample", "gpu_status"),
    Process: ("process_sample", "process"),
    Event: ("event", "event"),
}
_MOVED = {
    "host_status": "ram_total_mib swap_total_mib",
    "gpu": "index uuid name",
    "gpu_status": "memory_total_mib memory_reserved_mib power_limit_w clock_max_mhz memory_clock_mhz pstate "
    "pcie_generation pcie_width nvlink_count ecc_corrected ecc_uncorrected remapped_rows",
    "gpu_sample": "borrowed_ram_mib hotspot_temperature_c memory_spike_mib",
    "process_sample": "status idle_since idle_began_earlier",
}
# Words that change too often for a table of facts. A sample has a word's place in its list.
WORDS = {"status": PROCESS_STATUSES}
# SQLite spends eight bytes on a fraction, and one to three on most whole numbers.
_USUAL_DECIMALS = 3
_FEWER_DECIMALS = {
    0: "utilization memory_utilization encoder_utilization decoder_utilization fan_percent sm_percent "
    "memory_used_mib memory_spike_mib memory_mib memory_peak_mib ram_mib ram_used_mib swap_used_mib "
    "borrowed_ram_mib hotspot_temperature_c "
    "temperature_c memory_temperature_c clock_mhz status idle_since idle_began_earlier loaders "
    "pcie_tx_mib_s pcie_rx_mib_s nvlink_tx_mib_s nvlink_rx_mib_s",
    1: "sm_activity sm_occupancy tensor_activity dram_activity cpu_percent tree_cpu_percent energy_j",
    2: "load",
}

_GPUS_OF_SNAPSHOT = "gpu_sample.id BETWEEN first_gpu AND first_gpu + gpu_count - 1"
_HOST = "snapshot JOIN host_status ON host_status.id = snapshot.status_id"
_WHEN = "snapshot.id AS snapshot_id, time_ms / 1000.0 AS time"
# Each view's first columns, the tables whose fields follow, and how they are joined.
_VIEWS = {
    "hosts": (f"{_WHEN}, (position_ms - lag_ms) / 1000.0 AS monotonic_s", ("host_status", "snapshot"), _HOST),
    "gpus": (
        f"{_WHEN}, host, (time_ms - age_ms) / 1000.0 AS sampled_at",
        ("gpu", "gpu_status", "gpu_sample"),
        f"{_HOST} CROSS JOIN gpu_sample ON {_GPUS_OF_SNAPSHOT} "
        "JOIN gpu_status ON gpu_status.id = gpu_sample.status_id JOIN gpu ON gpu.id = gpu_id",
    ),
    "processes": (
        f'{_WHEN}, host, gpu."index" AS gpu_index, gpu.uuid AS gpu_uuid, ended',
        ("process", "process_sample"),
        f"{_HOST} CROSS JOIN process_sample "
        "ON process_sample.id BETWEEN first_process AND first_process + process_count - 1 "
        "JOIN process ON process.id = process_id JOIN gpu ON gpu.id = gpu_id",
    ),
    "events": ("snapshot_id, host", ("event",), f"{_HOST} JOIN event ON snapshot_id = snapshot.id"),
}


class StoredColumn(NamedTuple):
    """A field of the model, as one file keeps it."""

    name: str
    scale: int  # a sample is its reading times this
    nested: bool  # kept as JSON
    flag: bool  # kept as 0 or 1
    low: float
    high: float


def columns(connection: sqlite3.Connection, table: str) -> list[StoredColumn]:
    """The fields of the model that this file keeps in `table`."""
    record = TABLES[table].record
    kinds, ranges = _kinds(record), quantities(record)
    found = []
    for name, scale in _scales(connection, table).items():
        if name in kinds:
            low, high = (ranges[name].low, ranges[name].high) if name in ranges else (0, 2**63)
            nested = kinds[name] not in (str, int, float, bool)
            key = sys.intern(name)  # or every later use of the attribute has to compare the text
            found.append(
                StoredColumn(key, scale, nested, kinds[name] is bool, low, min(high, 2**62 // scale))
            )
    return found


def prepare(connection: sqlite3.Connection) -> None:
    """Adds whatever the file lacks, which for a new file is everything. The caller commits."""
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    if not version:
        _create(connection)
    missing = [
        (record, name)
        for record in _HOMES
        for kept in [_kept(connection, record)]
        for name in _kinds(record)
        if name not in kept
    ]
    for record, name in missing:
        _add_column(connection, record, name)
    if missing:
        _create_views(connection)


def _create(connection: sqlite3.Connection) -> None:
    connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    connection.execute(f"PRAGMA user_version = {VERSION}")
    connection.execute("CREATE TABLE scale (table_name TEXT, column_name TEXT, factor INTEGER)")
    for name, table in TABLES.items():
        links = "".join(f", {link} INTEGER" for link in table.links)
        connection.execute(f"CREATE TABLE {name} (id INTEGER PRIMARY KEY{links})")
    connection.execute("CREATE INDEX event_by_snapshot ON event (snapshot_id)")


def _add_column(connection: sqlite3.Connection, record: type, name: str) -> None:
    usual = _HOMES[record][name not in quantities(record)]
    moved = (t for t, names in _MOVED.items() if TABLES[t].record is record and name in names.split())
    table = next(moved, usual)
    affinity = "NUMERIC" if _kinds(record)[name] in (int, float, bool) or name in WORDS else "TEXT"
    connection.execute(f'ALTER TABLE {table} ADD COLUMN "{name}" {affinity}')
    if TABLES[table].samples:
        decimals = next((d for d, names in _FEWER_DECIMALS.items() if name in names.split()), _USUAL_DECIMALS)
        connection.execute("INSERT INTO scale VALUES (?, ?, ?)", (table, name, 10**decimals))


def _create_views(connection: sqlite3.Connection) -> None:
    for view, (first, tables, source) in _VIEWS.items():
        fields = (
            f'{_in_a_view(table, name, scale)} AS "{name}"'
            for table in tables
            for name, scale in _scales(connection, table).items()
        )
        connection.execute(f"DROP VIEW IF EXISTS {view}")
        connection.execute(f"CREATE VIEW {view} AS SELECT {first}, {', '.join(fields)} FROM {source}")


def word(name: str) -> str:
    """SQL for the word that a sample stands for."""
    cases = " ".join(f"WHEN {place} THEN '{word}'" for place, word in enumerate(WORDS[name]))
    return f'CASE "{name}" {cases} END'


def _in_a_view(table: str, name: str, scale: int) -> str:
    if name in WORDS:
        return word(name)
    return f'{table}."{name}" / {scale}.0' if scale > 1 else f'{table}."{name}"'


def _scales(connection: sqlite3.Connection, table: str) -> dict[str, int]:
    """Every field in the file's table, those of newer releases too."""
    query = "SELECT column_name, CAST(factor AS INTEGER) FROM scale WHERE table_name = ? AND factor + 0 >= 1"
    factors = dict(connection.execute(query, (table,)))
    names = [row[1] for row in connection.execute(f"PRAGMA table_info({table})")]
    own = ("id", *TABLES[table].links)
    return {name: factors.get(name, 1) for name in names if name not in own and name.isidentifier()}


def _kept(connection: sqlite3.Connection, record: type) -> set[str]:
    return {name for table in TABLES if TABLES[table].record is record for name in _scales(connection, table)}


def _kinds(record: type) -> dict[str, Any]:
    """The fields that need a column, each with its type when it is not None."""
    linked = _LINKED.get(record, set())
    return {field.name: _bare(field.type) for field in dataclasses.fields(record) if field.name not in linked}


def _bare(kind: Any) -> Any:
    parts = typing.get_args(kind)
    return _bare(parts[0]) if parts and typing.get_origin(kind) is not tuple else kind
