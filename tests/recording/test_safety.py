"""Crashes, full disks, read-only folders, and files that are not ours."""

import contextlib
import ctypes
import os
import resource
import shutil
import signal
import sqlite3
import subprocess
import sys
import textwrap
import threading

import pytest

from gputop.errors import GputopError
from gputop.model import Process, is_gap
from gputop.recording import database, writer
from gputop.recording.database import is_recording
from gputop.recording.files import open_file
from gputop.recording.reader import Recording
from gputop.recording.writer import Recorder
from tests.helpers import eventually, python
from tests.recording.samples import record, second

_PR_CAPBSET_DROP, _CAP_DAC_OVERRIDE = 24, 1
_USUAL_PAUSE_S = writer._COMMIT_EVERY_S


@pytest.fixture(autouse=True)
def hurry(monkeypatch):
    monkeypatch.setattr(writer, "_COMMIT_EVERY_S", 0.05)


def mounted_as(kind, folder, monkeypatch):
    table = folder.parent / f"{folder.name}-mounts"
    place = str(folder).replace(" ", r"\040")
    table.write_text(f"/dev/sda / ext4 rw 0 0\nserver:/home {place} {kind} rw 0 0\n")
    monkeypatch.setattr(database, "_MOUNTS", table)


def count_without_write_access(path):
    """Even root obeys the permissions once it has dropped this capability."""
    script = f"""
        import os
        from gputop.recording.reader import Recording
        assert not os.access({str(path.parent)!r}, os.W_OK)
        print(len(list(Recording({str(path)!r}))))
    """
    for file in path.parent.iterdir():
        file.chmod(0o400)
    path.parent.chmod(0o500)
    try:
        return int(
            subprocess.check_output(
                [sys.executable, "-c", textwrap.dedent(script)],
                preexec_fn=lambda: ctypes.CDLL(None).prctl(_PR_CAPBSET_DROP, _CAP_DAC_OVERRIDE, 0, 0, 0),
            )
        )
    finally:
        path.parent.chmod(0o700)


def test_a_finished_recording_is_one_private_file_that_opens_in_a_read_only_folder(tmp_path):
    path = tmp_path / "a ?#%.db"
    path.touch(0o644)  # as mktemp or a shell would leave it
    record(path, map(second, range(3)))
    assert [(file, file.stat().st_mode & 0o777) for file in tmp_path.iterdir()] == [(path, 0o600)]
    assert count_without_write_access(path) == 3


@pytest.mark.parametrize("lost", [(), ("-shm",), ("-shm", "-wal")])
def test_a_killed_recording_opens_in_a_read_only_folder(tmp_path, lost):
    path = tmp_path / "a.db"
    crash = f"""
        import os, time
        from gputop.recording.writer import Recorder
        from tests.recording.samples import second
        recorder = Recorder({str(path)!r})
        recorder.add(second(0))
        while not recorder.written:
            time.sleep(0.01)
        os.kill(os.getpid(), 9)
    """
    assert python(None, crash).returncode == -signal.SIGKILL
    assert {file.stat().st_mode & 0o777 for file in tmp_path.iterdir()} == {0o600}
    for suffix in lost:
        tmp_path.joinpath(f"a.db{suffix}").unlink(missing_ok=True)
    assert count_without_write_access(path) == 1


def test_half_a_commit_is_undone_for_a_reader_and_for_the_next_writer(tmp_path):
    path = record(tmp_path / "a.db", map(second, range(1000)))
    crash = f"""
        import os, sqlite3
        connection = sqlite3.connect({str(path)!r})
        connection.execute("PRAGMA cache_size = 1")
        connection.execute("DELETE FROM gpu_sample WHERE id > 1")
        connection.execute("DELETE FROM snapshot WHERE id > 1")
        os.kill(os.getpid(), 9)
    """
    python(None, crash)
    assert tmp_path.joinpath("a.db-journal").exists()
    assert count_without_write_access(path) == 1000
    for file in tmp_path.iterdir():
        file.chmod(0o600)
    assert len(list(Recording(record(path, [second(4000)])))) == 1001


@pytest.mark.parametrize(("kind", "has_wal"), [("ext4", True), ("nfs4", False), ("fuse.sshfs", False)])
def test_it_can_be_read_while_it_is_written_and_wal_stays_off_the_network(
    tmp_path, monkeypatch, kind, has_wal
):
    folder = tmp_path / "my home"
    folder.mkdir()
    mounted_as(kind, folder, monkeypatch)
    with Recorder(folder / "a.db") as recorder:
        for n in range(300):
            recorder.add(second(n))
        eventually(lambda: recorder.written == 300)
        assert folder.joinpath("a.db-wal").exists() == has_wal
        slow_reader = iter(Recording(folder / "a.db"))
        next(slow_reader)
        recorder.add(second(300))
        eventually(lambda: recorder.written == 301)
        assert len(list(slow_reader)) == 299
    assert len(list(Recording(folder / "a.db"))) == 301


def test_the_pause_between_commits_leaves_time_to_write_within_five_seconds(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "_COMMIT_EVERY_S", _USUAL_PAUSE_S)
    pauses, wait = [], threading.Event.wait

    def hurried(event, timeout=None):
        if threading.current_thread().name != "recorder":
            return wait(event, timeout)
        pauses.append(timeout)
        return wait(event, 0.01)

    monkeypatch.setattr(threading.Event, "wait", hurried)
    with Recorder(tmp_path / "a.db") as recorder:
        recorder.add(second(0))
        eventually(lambda: recorder.written == 1)
        seen = len(pauses)
        eventually(lambda: len(pauses) > seen)
    assert 1 <= max(pauses) <= 4


def fill_the_disk(path, recorder):
    for n in range(400):
        recorder.add(second(n, processes=(Process(n, command=f"{n} " * 500),)))
        if n == 4:
            eventually(lambda: recorder.written == 5)
    eventually(lambda: recorder.problem)
    assert 5 <= len(list(Recording(path))) == recorder.written < 400


@contextlib.contextmanager
def size_limit(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("kind", ["ext4", "nfs"])
def test_nothing_is_lost_if_space_comes_back(tmp_path, monkeypatch, kind):
    mounted_as(kind, tmp_path, monkeypatch)
    with Recorder(tmp_path / "a.db") as recorder:
        with size_limit(150_000):
            fill_the_disk(tmp_path / "a.db", recorder)
        eventually(lambda: recorder.written == 400)
    assert (recorder.problem, recorder.lost) == (None, 0)
    assert [s.gpus[0].processes[0].pid for s in Recording(tmp_path / "a.db")] == list(range(400))


def test_what_does_not_fit_in_memory_meanwhile_becomes_a_gap(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "_BACKLOG", 5)
    with Recorder(tmp_path / "a.db") as recorder:
        with size_limit(1000):
            for n in range(3):
                recorder.add(second(n))
            eventually(lambda: "full" in recorder.problem)
        eventually(lambda: recorder.written == 2)
        recorder.add(second(3))
    read = list(Recording(tmp_path / "a.db"))
    assert (recorder.lost, list(map(is_gap, read, read[1:]))) == (1, [False, True])


@pytest.mark.system
def test_a_disk_that_is_really_full(tmp_path, cleanup):
    mount = ["mount", "-t", "tmpfs", "-o", "size=400k", "tmpfs", tmp_path]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("needs the right to mount")
    cleanup.callback(subprocess.run, ["umount", "--lazy", tmp_path], check=True)
    with Recorder(tmp_path / "a.db") as recorder:
        fill_the_disk(tmp_path / "a.db", recorder)
    assert "the disk is full" in recorder.problem
    assert len(list(Recording(tmp_path / "a.db"))) == recorder.written == 400 - recorder.lost


def another_recording(path):
    return record(path.with_name("other.db"), [second(n, "other") for n in range(-2000, 0)])


TAKEN = {
    "emptied": lambda path: os.truncate(path, 0),
    "deleted": os.unlink,
    "replaced": lambda path: another_recording(path).replace(path),
    "overwritten": lambda path: subprocess.run(["cp", another_recording(path), path], check=True),
}


@contextlib.contextmanager
def after_three_snapshots(path):
    """A recorder that has written them, and that does nothing more until the block ends."""
    with Recorder(path) as recorder:
        for n in range(3):
            recorder.add(second(n))
        eventually(lambda: recorder.written == 3)
        paused, go_on, flush = threading.Event(), threading.Event(), recorder._flush
        recorder._flush = lambda: (paused.set(), go_on.wait(), flush())
        paused.wait()
        try:
            yield recorder
        finally:
            go_on.set()


@pytest.mark.parametrize("kind", ["ext4", "nfs"])
@pytest.mark.parametrize("fate", TAKEN)
def test_a_file_that_is_taken_away_is_written_off_and_started_again(tmp_path, monkeypatch, fate, kind):
    mounted_as(kind, tmp_path, monkeypatch)
    path = tmp_path / "a.db"
    with after_three_snapshots(path) as recorder:
        TAKEN[fate](path)
        recorder.add(second(3))
    assert (recorder.written, recorder.lost) == (1, 3)
    assert f"lost 3 snapshots: it was {fate}" in recorder.problem
    hosts = [snapshot.host for snapshot in Recording(path)]
    assert hosts == ["other"] * (2000 if fate in ("replaced", "overwritten") else 0) + ["node"]


def test_a_loss_after_the_last_snapshot_is_seen_and_what_took_its_place_is_left_alone(tmp_path):
    path = tmp_path / "a.db"
    with after_three_snapshots(path) as recorder:
        path.write_text("precious")
    assert (recorder.written, recorder.lost, path.read_text()) == (0, 3, "precious")
    assert "lost 3 snapshots" in recorder.problem


@pytest.mark.parametrize("kind", ["ext4", "nfs"])
def test_a_moved_file_keeps_its_snapshots(tmp_path, monkeypatch, kind):
    mounted_as(kind, tmp_path, monkeypatch)
    with after_three_snapshots(tmp_path / "a.db") as recorder:
        tmp_path.joinpath("a.db").rename(tmp_path / "b.db")
        recorder.add(second(3))
    assert (recorder.problem, recorder.lost, recorder.written) == (None, 0, 1)
    assert recorder.restarts == [f"{tmp_path}/a.db was moved, with 3 snapshots"]
    assert [len(list(Recording(tmp_path / name))) for name in ("a.db", "b.db")] == [1, 3]


def test_adding_an_index_meanwhile_loses_nothing(tmp_path, monkeypatch):
    mounted_as("nfs", tmp_path, monkeypatch)
    with after_three_snapshots(tmp_path / "a.db") as recorder:
        with contextlib.closing(sqlite3.connect(tmp_path / "a.db")) as connection:
            connection.execute("CREATE INDEX mine ON snapshot (time_ms)")
        recorder.add(second(3))
    assert (recorder.problem, recorder.restarts, recorder.written) == (None, [], 4)


@pytest.mark.parametrize(
    ("damage", "snapshots", "note"),
    [
        ("snapshot SET time_ms = -1", 4, "Skipped 1 damaged snapshot,"),
        ("snapshot SET lag_ms = NULL", 4, "Skipped 1 damaged snapshot,"),
        ("event SET kind = NULL", 5, "Skipped 1 damaged event."),
        ("gpu_sample SET utilization = 900", 5, "impossible readings in 1 damaged row"),
    ],
)
def test_damaged_rows_are_counted(tmp_path, damage, snapshots, note):
    path = record(tmp_path / "a.db", [second(n, events=["Xid 79"]) for n in range(5)])
    whole = open_file(path)
    assert (len(list(whole)), whole.notes) == (5, [])
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.execute(f"UPDATE {damage} WHERE id = 3")
    damaged = open_file(path)
    assert len(list(damaged)) == snapshots
    assert [note in said for said in damaged.notes] == [True]


@pytest.mark.parametrize("damage", ["first_gpu = 9999", "first_gpu = 1", "gpu_count = -1", "gpu_count = 99"])
def test_a_snapshot_that_points_at_the_wrong_samples_is_not_passed_over_in_silence(tmp_path, damage):
    path = record(tmp_path / "a.db", map(second, range(5)))
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.execute(f"UPDATE snapshot SET {damage} WHERE id = 3")
    with pytest.raises(GputopError, match="damaged"):
        list(open_file(path))


def test_other_files_are_left_alone(tmp_path):
    text, other, pipe = tmp_path / "notes.txt", tmp_path / "other.db", tmp_path / "pipe"
    text.write_text("precious")
    with contextlib.closing(sqlite3.connect(other)) as connection:
        connection.execute("CREATE TABLE snapshot (id)")
    os.mkfifo(pipe)
    before = text.read_bytes(), other.read_bytes(), text.stat().st_mode
    for path in (text, other, pipe, tmp_path, tmp_path / "nowhere" / "a.db"):
        assert not is_recording(path)
        for use in (Recorder, Recording):
            with pytest.raises(GputopError, match=path.name):
                use(path)
    assert (text.read_bytes(), other.read_bytes(), text.stat().st_mode) == before
    assert len(list(tmp_path.iterdir())) == 3


def test_a_newer_version_is_named(tmp_path):
    path = record(tmp_path / "a.db", [second(0)])
    with contextlib.closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA user_version = 2")
    assert is_recording(path)
    for use in (Recorder, Recording):
        with pytest.raises(GputopError, match=r"version 2 recording.*Upgrade gputop"):
            use(path)


def test_a_copy_that_was_cut_short_is_named(tmp_path):
    path = record(tmp_path / "a.db", map(second, range(1000)))
    os.truncate(path, path.stat().st_size // 2)
    with pytest.raises(GputopError, match="damaged or cut short"):
        list(Recording(path))


def test_a_damaged_schema_is_named(tmp_path):
    path = record(tmp_path / "a.db", [second(0)])
    path.write_bytes(path.read_bytes().replace(b"CREATE TABLE", b"CREATE \xffABLE"))
    for use in (Recorder, Recording):
        with pytest.raises(GputopError, match="damaged"):
            use(path)


@pytest.mark.parametrize("kind", ["ext4", "nfs"])
def test_snapshots_that_another_program_deletes_are_not_claimed(tmp_path, monkeypatch, kind):
    mounted_as(kind, tmp_path, monkeypatch)
    path = record(tmp_path / "a.db", [second(-2), second(-1)])
    with after_three_snapshots(path) as recorder:
        with contextlib.closing(sqlite3.connect(path)) as other, other:
            other.execute("DELETE FROM snapshot WHERE id IN (1, 4)")
        recorder.add(second(3))
    assert (recorder.written, recorder.lost) == (3, 1)


@pytest.mark.parametrize("kind", ["ext4", "nfs"])
def test_a_file_that_is_damaged_in_the_middle_is_not_claimed(tmp_path, monkeypatch, kind):
    mounted_as(kind, tmp_path, monkeypatch)
    path = tmp_path / "a.db"
    with after_three_snapshots(path) as recorder:
        damage = ["dd", "if=/dev/zero", f"of={path}", "bs=4096", "seek=2", "count=2", "conv=notrunc"]
        subprocess.run(damage, check=True, capture_output=True)
        os.utime(path, (0, 0))  # the file system's clock may not have ticked since our write
        recorder.add(second(3))
    assert (recorder.written, recorder.lost) == (0, 4)


def test_a_file_that_is_only_touched_loses_nothing(tmp_path):
    path = tmp_path / "a.db"
    with after_three_snapshots(path) as recorder:
        os.utime(path, (0, 0))
        recorder.add(second(3))
    assert (recorder.written, recorder.problem, len(list(Recording(path)))) == (4, None, 4)
