"""`record --rotate` and `--keep`, on a made-up wall clock."""

import os
import shutil
import time
from types import SimpleNamespace

import pytest

from gputop.commands import main
from gputop.recording import writer
from gputop.recording.files import open_file
from gputop.recording.reader import Recording
from gputop.recording.rotation import Rotation
from tests.helpers import eventually, gputop
from tests.recording.samples import START, record, second

DAY_S = 86_400


@pytest.fixture
def days(tmp_path, monkeypatch):
    """Records a snapshot on each of these days, in one sitting."""
    clock = SimpleNamespace(now=START)
    monkeypatch.setattr(writer, "time", SimpleNamespace(time=lambda: clock.now))
    monkeypatch.setattr(writer, "_COMMIT_EVERY_S", 0.01)

    def run(*numbers, after_each=lambda: None):
        path = tmp_path / "node.db"
        with writer.Recorder(path, Rotation(path, DAY_S, 30 * DAY_S)) as recorder:
            for done, day in enumerate(numbers, 1):
                clock.now = START + day * DAY_S
                recorder.add(second(day * DAY_S))
                eventually(lambda done=done: recorder.written + recorder.rotated == done)
                after_each()
        assert (recorder.problem, recorder.lost) == (None, 0)
        return recorder

    return run


def name(day, more=""):
    return time.strftime(f"node-%Y-%m-%d{more}.db", time.localtime(START + day * DAY_S))


def test_each_day_gets_a_file_across_restarts_and_no_name_is_taken_from_another(days, tmp_path):
    (tmp_path / name(1)).write_text("notes")
    days(0, 1)
    days(1, 2)
    days(5)
    counts = {path.name: len(list(Recording(path))) for path in tmp_path.iterdir() if path.name != name(1)}
    assert counts == {name(0): 1, name(1, "_2"): 2, name(2): 1, "node.db": 1}
    assert (tmp_path / name(1)).read_text() == "notes"


def test_only_what_it_rotated_and_nobody_has_touched_is_deleted(days, tmp_path):
    days(*range(7))
    expired, copied, renamed, appended, replaced, recent = (tmp_path / name(day) for day in range(6))
    shutil.copy(copied, tmp_path / name(-1))
    renamed.rename(tmp_path / "node-incident.db")
    record(appended, [second(9 * DAY_S)])
    os.replace(shutil.copy(replaced, tmp_path / "backup"), replaced)
    record(tmp_path / name(-2), [second(0)])
    (tmp_path / name(-3)).write_text("notes")
    (tmp_path / name(-4)).symlink_to(recent)
    before = set(tmp_path.iterdir())
    for path in before:
        age_s = (29 if path == recent else 31) * DAY_S
        os.utime(path, (time.time() - age_s,) * 2, follow_symlinks=False)
    days(6)
    assert before - set(tmp_path.iterdir()) == {expired, copied}


def test_a_reader_keeps_its_file_through_a_rotation(days, tmp_path):
    readers = []
    days(0, 1, 2, after_each=lambda: readers.append(Recording(tmp_path / "node.db")))
    assert [[s.time - START for s in reader] for reader in readers] == [[0], [DAY_S], [2 * DAY_S]]
    assert len(list(open_file(*tmp_path.glob("*.db")))) == 3


def test_if_it_cannot_rotate_it_says_so_and_records_on(days, tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(os, "rename", refuse)
    assert days(0, 1).warnings == [f"cannot rotate {tmp_path / 'node.db'}: permission denied"]
    assert len(list(Recording(tmp_path / "node.db"))) == 2


def test_the_command_loses_no_time_between_its_files(tmp_path):
    done = gputop(
        None, "record", tmp_path / "a.db", "--demo", "-i", "0.1", "--rotate", "1", "--duration", "2"
    )
    snapshots = list(open_file(*tmp_path.iterdir()))
    assert f"{len(snapshots)} snapshots written to {tmp_path / 'a.db'} and its rotated files" in done.stderr
    assert not any(snapshot.resumed for snapshot in snapshots)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--keep 30d", "Add --rotate"),
        ("--rotate 1d --keep 30", "as in 30d"),
        ("--rotate 1d --keep 6m", "not months"),
        ("--rotate 0.1", "too short"),
    ],
)
def test_a_slip_is_refused_before_anything_is_touched(flags, cause, tmp_path, capsys):
    assert main(["record", str(tmp_path / "a.db"), "--demo", *flags.split()]) == 2
    assert cause in capsys.readouterr().err and not list(tmp_path.iterdir())
