"""Who held each GPU's memory during five minutes of a recording."""

import itertools
import operator

from gputop.analysis.owners import SplitChange, SplitTrack, memory_split
from gputop.model import Process, build
from gputop.recording.stretch import STRETCH_S
from gputop.recording.timeline import SNAPSHOTS, Timeline

_GPU_ROWS = 'SELECT process.id FROM process JOIN gpu ON gpu.id = gpu_id WHERE "index" = ?'


def read_splits(timeline: Timeline, host: str, gpu_index: int, stretch: int) -> list[SplitChange]:
    """The changes in one stretch, from the last snapshot before it that lists every process."""
    first, last = (timeline.row_before(edge * STRETCH_S) for edge in (stretch, stretch + 1))
    if last <= first:
        return []
    whole = timeline.whole_before(first + 1, host)
    rows = timeline.query(
        "SELECT snapshot.id, position_ms / 1e3, all_processes, process_id, ended, "
        f"{timeline.reading('process_sample', 'memory_mib')} FROM {SNAPSHOTS} LEFT JOIN process_sample "
        "ON process_sample.id BETWEEN first_process AND first_process + process_count - 1 "
        f"AND +process_id IN ({_GPU_ROWS}) WHERE snapshot.id BETWEEN ? AND ? AND host = ? "
        "AND (process_count OR all_processes) AND position_ms < 1e14 ORDER BY 1",
        *(gpu_index, whole.row if whole else first + 1, last, host),
    )
    track, facts = SplitTrack(), timeline.recording.decoder.process_facts
    running: dict[int, Process] = {}
    with timeline.recording.explained():
        for (_, position_s, is_whole), samples in itertools.groupby(rows, operator.itemgetter(0, 1, 2)):
            if is_whole:
                running = {}
            for *_, row, ended, mib in samples:
                if ended:
                    running.pop(row, None)
                elif row is not None:
                    running[row] = build(Process, facts(row)[1] | {"memory_mib": mib})
            track.add(position_s, memory_split(running.values()))
    return track.changes
