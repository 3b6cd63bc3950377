"""Finds any moment of a recording without reading what comes before it."""

import math
from typing import Any, NamedTuple

from gputop.model import Event, Snapshot, build, is_gap
from gputop.recording.decoder import DamageError, Processes, reading
from gputop.recording.reader import Recording

# CROSS JOIN keeps SQLite walking the snapshots in order, whatever else it might think cheaper.
SNAPSHOTS = "snapshot CROSS JOIN host_status ON host_status.id = snapshot.status_id"
GPU_SAMPLES = (
    f"{SNAPSHOTS} CROSS JOIN gpu_sample ON gpu_sample.id BETWEEN first_gpu AND first_gpu + gpu_count - 1"
)
_EVENTS = (
    "event CROSS JOIN snapshot ON snapshot.id = snapshot_id "
    "CROSS JOIN host_status ON host_status.id = snapshot.status_id"
)
_OF_GPU = (
    "+gpu_sample.status_id IN "
    '(SELECT gpu_status.id FROM gpu_status JOIN gpu ON gpu.id = gpu_id WHERE "index" = ?)'
)


class Moment(NamedTuple):
    """One snapshot's place."""

    row: int
    position_s: float  # from the start of the recording
    host: str


class Peak(NamedTuple):
    """The moment at which a GPU had most memory in use."""

    moment: Moment
    gpu_index: int
    memory_mib: float


class Timeline:
    """An index into a recording, by position, time and row."""

    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.first = self.last = 0
        self.length_s = 0.0
        self.hosts: list[str] = []
        self.refresh()

    def refresh(self) -> None:
        """Takes in what has been recorded since."""
        first, last = self.recording.rows()
        if last != self.last and last >= first:
            self.first, self.last, self.length_s = first, last, self.moment(last).position_s
            query = "SELECT DISTINCT host FROM host_status WHERE typeof(host) = 'text' ORDER BY 1"
            self.hosts = [host for (host,) in self.query(query)]

    def moment(self, row: int) -> Moment:
        """The snapshot in that row, or the next if someone has deleted it."""
        found = self._find("snapshot.id >= ? ORDER BY snapshot.id", row)
        if found is None:
            with self.recording.explained():
                raise DamageError
        return found

    def row_at(self, position_s: float) -> int:
        """The last row at or before that position, or the one before the first."""
        low, high = self.first, self.last + 1
        while low < high:
            middle = (low + high) // 2
            if self.moment(middle).position_s <= position_s:
                low = middle + 1
            else:
                high = middle
        return low - 1

    def row_before(self, position_s: float) -> int:
        return self.row_at(position_s - 0.0005)  # positions are whole milliseconds

    def before(self, row: int, host: str) -> Moment | None:
        return self._find("snapshot.id < ? AND host = ? ORDER BY snapshot.id DESC", row, host)

    def after(self, row: int, host: str) -> Moment | None:
        return self._find(
            "snapshot.id > ? AND snapshot.id <= ? AND host = ? ORDER BY 1", row, self.last, host
        )

    def nearest(self, position_s: float, host: str) -> Moment | None:
        """The host's latest snapshot at that position, or else its first."""
        row = self.row_at(position_s)
        return self.before(row + 1, host) or self.after(row, host)

    def at_time(self, time: float, host: str) -> Moment | None:
        """The host's first snapshot at or after a Unix time."""
        return self._find("time_ms >= ? AND host = ? ORDER BY snapshot.id", time * 1000, host)

    def is_gap(self, earlier: Moment, later: Moment) -> bool:
        query = "SELECT status_id FROM snapshot WHERE id = ?"
        ends = []
        for moment in (earlier, later):
            (status_row,) = self.query(query, moment.row)[0]
            ends.append((moment.position_s, status_row))
        with self.recording.explained():
            return math.isnan(self.step_s(*ends))

    def step_s(self, earlier: tuple[float, int], later: tuple[float, int]) -> float:
        """The time between two snapshots, each given as its clock and its status row. NaN for a gap."""
        status = self.recording.decoder.host_status
        ends = [build(Snapshot, status(row) | {"monotonic_s": clock}) for clock, row in (earlier, later)]
        return math.nan if is_gap(*ends) else later[0] - earlier[0]

    def whole_before(self, row: int, host: str) -> Moment | None:
        """The host's last snapshot that lists all its processes, up to and with that row."""
        return self._find(
            "snapshot.id <= ? AND host = ? AND all_processes ORDER BY snapshot.id DESC", row, host
        )

    def snapshot(self, moment: Moment) -> Snapshot:
        start = self.whole_before(moment.row, moment.host) or moment
        rows = self.query(
            f"SELECT snapshot.id FROM {SNAPSHOTS} WHERE snapshot.id >= ? AND snapshot.id < ? "
            "AND host = ? AND process_count ORDER BY 1",
            *(start.row, moment.row, moment.host),
        )
        hosts: dict[str, Processes] = {}
        with self.recording.explained():
            for (row,) in (*rows, (moment.row,)):
                found = list(self.recording.decoder.snapshots(row, row, hosts))
            if not found:
                raise DamageError
        _, snapshot = found[0]
        return snapshot

    def events(self, moment: Moment, limit: int) -> list[Event]:
        """The host's latest events up to that moment, oldest first."""
        latest = (
            f"SELECT event.id FROM {_EVENTS} WHERE snapshot_id <= ? AND host = ? ORDER BY snapshot_id DESC"
        )
        with self.recording.explained():
            found = self.recording.decoder.events(f"id IN ({latest} LIMIT ?)", moment.row, moment.host, limit)
        return [event for events in found.values() for event in events]

    def event_beside(self, row: int, direction: int) -> Moment | None:
        """The nearest snapshot with an event on any host: after `row`, or before it for -1."""
        pick, rows = ("min", (row + 1, self.last)) if direction > 0 else ("max", (self.first, row - 1))
        ((found,),) = self.query(
            f"SELECT {pick}(snapshot_id) FROM event WHERE snapshot_id BETWEEN ? AND ?", *rows
        )
        return self.moment(found) if isinstance(found, int) else None

    def has_event(self, start_row: int, stop_row: int) -> bool:
        query = "SELECT 1 FROM event WHERE snapshot_id > ? AND snapshot_id <= ? LIMIT 1"
        return bool(self.query(query, start_row, stop_row))

    def memory_peak(self, gpu: tuple[str, int] | None = None) -> Peak | None:
        """When a GPU, given as its host and number, first held the most. With none, any GPU."""
        used, spike = (self.reading("gpu_sample", name) for name in ("memory_used_mib", "memory_spike_mib"))
        source = "gpu_sample" if gpu is None else f"{GPU_SAMPLES} WHERE host = ? AND {_OF_GPU}"
        ((mib, sample, status),) = self.query(
            f"SELECT max(max(ifnull({used}, -1), ifnull({spike}, -1))), gpu_sample.id, gpu_sample.status_id "
            f"FROM {source}",
            *(gpu or ()),
        )
        moment = self._find("? BETWEEN first_gpu AND first_gpu + gpu_count - 1", sample)
        if moment is None or mib < 0:
            return None
        with self.recording.explained():
            return Peak(moment, self.recording.decoder.gpu_status(status)[1]["index"], mib)

    def reading(self, table: str, name: str) -> str:
        """SQL for a quantity, which an older file may lack."""
        columns = self.recording.decoder.columns[table]
        return next((reading(column) for column in columns if column.name == name), "NULL")

    def query(self, text: str, *arguments: object) -> list[Any]:
        with self.recording.explained():
            return self.recording.connection.execute(text, arguments).fetchall()

    def _find(self, condition: str, *arguments: object) -> Moment | None:
        fields = "snapshot.id, ifnull(position_ms / 1e3, 0), host"
        rows = self.query(f"SELECT {fields} FROM {SNAPSHOTS} WHERE {condition} LIMIT 1", *arguments)
        return Moment(*rows[0]) if rows else None
