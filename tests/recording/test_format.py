import contextlib
import json
import shutil
import sqlite3
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gputop.codec import to_plain
from gputop.errors import GputopError
from gputop.model import Event, Gpu, Lock, MigInstance, Process, Snapshot, changed, is_gap, quantities
from gputop.recording import encoder
from gputop.recording.reader import Recording
from tests.recording.samples import START, record, second

HERE = Path(__file__).parent
WORDS = st.sampled_from([None, "", "busy", "12", "训练 'x'; --", "a" * 300])
TIMES = st.none() | st.integers(0, 4000 * START).map(lambda quarters: quarters / 4000)


def sql(path, *statements):
    with contextlib.closing(sqlite3.connect(path)) as connection, connection:
        return [connection.execute(statement).fetchall() for statement in statements][-1]


def readings(record, rng):
    """Every quantity of the model, so that a new one is tested without an edit here."""
    return {
        name: rng.choice([None, quantity.low, rng.randint(int(quantity.low), int(min(quantity.high, 1e12)))])
        for name, quantity in quantities(record).items()
    }


@st.composite
def streams(draw):
    rng = draw(st.randoms(use_true_random=True))
    known = [
        Process(pid, draw(TIMES), draw(WORDS), draw(WORDS), foreign=pid % 2 == 0, job=draw(WORDS))
        for pid in range(3)
    ]
    locks = [None, Lock("held", draw(WORDS), 1, draw(TIMES), 210, 1410, power_limit_w=250.5)]
    mig = (MigInstance(0, "MIG-a", draw(WORDS), 5, 10),)
    words, snapshots, now = draw(st.lists(WORDS, min_size=1, max_size=3)), [], 0
    for _ in range(draw(st.integers(1, 25))):
        now += rng.choice([0.25, 1, 1, 7])
        gpus = tuple(
            Gpu(
                index,
                rng.choice([None, f"GPU-{index}"]),
                sampled_at=rng.choice([None, START + now - 0.125]),
                reason=rng.choice(words),
                throttle_reasons=rng.choice([None, (), ("idle", "power_limit")]),
                remap_failed=rng.choice([None, False, True]),
                memory_spike_mib=rng.choice([None, 9]),
                lock=rng.choice(locks),
                mig=rng.choice([(), mig]),
                xids=rng.choice([(), (79, 13)]),
                processes=tuple(
                    changed(process, **readings(Process, rng) | {"memory_mib": 4 * now})
                    for process in known
                    if rng.random() < 0.7
                ),
                **readings(Gpu, rng),
            )
            for index in range(rng.randint(0, 3))
        )
        events = tuple(Event(START + now, "xid", f"Xid {n}", n, pid=n) for n in range(rng.randint(0, 2)))
        host, error = rng.choice("ab"), rng.choice(words)
        facts = dict(error=error, events=events, gpus=gpus, **readings(Snapshot, rng))
        snapshots.append(Snapshot(host, START + now, 500 + now, 1.0, **facts))
    return snapshots


def comparable(snapshots):
    """Only differences of a host's clock mean anything, and processes keep no order."""
    starts = {}
    return [
        changed(
            snapshot,
            monotonic_s=snapshot.monotonic_s - starts.setdefault(snapshot.host, snapshot.monotonic_s),
            gpus=tuple(changed(gpu, processes=frozenset(gpu.processes)) for gpu in snapshot.gpus),
        )
        for snapshot in snapshots
    ]


@settings(max_examples=15)
@given(streams())
def test_any_snapshots_survive_the_round_trip(tmp_path_factory, snapshots):
    path = record(tmp_path_factory.mktemp("trip") / "a.db", snapshots)
    assert comparable(Recording(path)) == comparable(snapshots)


def test_fractions_are_kept_and_impossible_readings_are_not(tmp_path):
    readings = dict(
        power_w=61.537, sm_activity=0.4, energy_j=1e10 + 0.1, utilization=float("nan"), clock_mhz=-1
    )
    ((gpu,),) = [s.gpus for s in Recording(record(tmp_path / "a.db", [second(0, **readings)]))]
    assert [getattr(gpu, name) for name in readings] == [61.537, 0.4, 1e10 + 0.1, None, None]


def test_a_process_gets_a_row_when_its_memory_changes_every_ten_seconds_and_when_it_ends(tmp_path):
    snapshots = [second(n, memory=1000 if n < 13 else 2000) for n in range(25)] + [second(25, processes=())]
    path = record(tmp_path / "a.db", snapshots)
    assert sql(path, f"SELECT time - {START}, memory_mib, ended FROM processes") == [
        (0, 1000, 0),
        (10, 1000, 0),
        (13, 2000, 0),
        (20, 2000, 0),
        (25, None, 1),
    ]
    assert list(Recording(path)) == snapshots


def test_a_long_parade_of_processes_is_recorded_in_bounded_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(encoder, "_SPARE_MEMORIES", 5)
    snapshots = [second(n, processes=(Process(1), Process(2 + n % 50))) for n in range(100)]
    path = record(tmp_path / "a.db", snapshots)
    assert list(Recording(path)) == snapshots
    assert sql(path, "SELECT count(*), sum(pid = 1) FROM process") == [(101, 1)]


def test_the_views_give_readings_in_their_own_units(tmp_path):
    path = record(tmp_path / "a.db", [second(0, power_w=61.5), second(1, events=["Xid 79"])])
    assert sql(path, 'SELECT time, host, "index", state, power_w FROM gpus') == [
        (START, "node", 0, "busy", 61.5),
        (START + 1, "node", 0, "busy", 100),
    ]
    assert sql(path, "SELECT host, gpu_index, text FROM events") == [("node", 0, "Xid 79")]
    assert sql(path, "SELECT monotonic_s FROM hosts") == [(0,), (1,)]


def test_appending_leaves_a_gap_however_short(tmp_path):
    path = record(tmp_path / "a.db", [second(0), second(1)])
    record(path, [changed(second(2), monotonic_s=9000), changed(second(3), monotonic_s=9001)])
    record(path, [second(-500)])  # the wall clock was set back
    read = list(Recording(path))
    assert [snapshot.monotonic_s for snapshot in read] == [0, 1, 2, 3, 3]
    assert list(map(is_gap, read, read[1:])) == [False, True, False, True]


def test_a_host_that_reboots_has_a_gap_and_disturbs_no_other(tmp_path):
    a = [changed(second(n), monotonic_s=clock) for n, clock in ((0, 900), (1, 901), (2, 3), (3, 1e7))]
    b = [changed(second(n, "b"), time=5 + n) for n in range(4)]  # and its wall clock is wrong
    read = list(Recording(record(tmp_path / "a.db", [s for pair in zip(a, b, strict=True) for s in pair])))
    assert [snapshot.monotonic_s for snapshot in read] == [0, 0, 1, 1, 2, 2, 3, 3]
    assert [snapshot.resumed for snapshot in read] == [False] * 4 + [True, False, True, False]


def holds(whole, part):
    """Later releases may add keys."""
    if isinstance(part, dict):
        return all(holds(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


def test_a_version_1_file_opens_and_can_be_appended_to(tmp_path):
    """Never write these two files again: they stand for what users already have."""
    path = shutil.copy(HERE / "version1.db", tmp_path)
    expected = json.loads((HERE / "version1.json").read_text())
    assert holds(to_plain(list(Recording(path))), expected)
    record(path, [second(0)])
    *old, new = Recording(path)
    assert holds(to_plain(old), expected)
    assert new.gpus == second(0).gpus


def test_a_file_from_before_a_quantity_gains_it_and_one_from_after_keeps_its_own(tmp_path):
    path = record(tmp_path / "a.db", [second(0)])
    sql(
        path,
        "ALTER TABLE gpu_sample RENAME COLUMN power_w TO from_the_future",
        "UPDATE scale SET column_name = 'from_the_future' WHERE column_name = 'power_w'",
    )
    record(path, [second(1, power_w=7.5)])
    assert [snapshot.gpus[0].power_w for snapshot in Recording(path)] == [None, 7.5]
    assert sql(path, "SELECT from_the_future, power_w FROM gpus") == [(100, None), (None, 7.5)]


def test_the_manual_names_every_table_and_view(tmp_path):
    manual = (HERE.parents[1] / "docs" / "recording-format.md").read_text()
    names = sql(record(tmp_path / "a.db", []), "SELECT name FROM sqlite_master WHERE type != 'index'")
    assert [name for (name,) in names if f"`{name}`" not in manual] == []


def test_what_a_file_holds_is_checked_and_cleaned(tmp_path):
    path = record(tmp_path / "a.db", [second(0)])
    sql(
        path,
        "UPDATE gpu_sample SET utilization = 'high', power_w = 1e300, clock_mhz = x'00', age_ms = 'old'",
        "UPDATE gpu_status SET lock = '{', mig = '[1]', reason = CAST(x'61ff' AS TEXT)",
        "UPDATE process SET command = 'a' || char(27) || '[2Jb'",
    )
    ((gpu,),) = [snapshot.gpus for snapshot in Recording(path)]
    assert (gpu.utilization, gpu.power_w, gpu.clock_mhz, gpu.lock, gpu.mig) == (None, None, None, None, ())
    assert gpu.processes[0].command == "a?[2Jb"


@pytest.mark.parametrize(
    "damage",
    [
        "DELETE FROM gpu_sample WHERE id = 2",
        "DELETE FROM gpu",
        "UPDATE host_status SET host = NULL",
        "UPDATE snapshot SET first_gpu = NULL WHERE id = 2",
        "DROP TABLE process_sample",
    ],
)
def test_missing_rows_are_never_passed_over(tmp_path, damage):
    path = record(tmp_path / "a.db", map(second, range(3)))
    sql(path, damage)
    with pytest.raises(GputopError, match="cannot read"):
        list(Recording(path))


def test_old_snapshots_can_be_deleted(tmp_path):
    path = record(tmp_path / "a.db", map(second, range(30)))
    sql(path, "DELETE FROM snapshot WHERE id <= 10 OR id = 15")
    assert [s.time - START for s in Recording(path)] == [*range(10, 14), *range(15, 30)]
