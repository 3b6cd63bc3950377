import fcntl
import json
import os
from pathlib import Path

import pytest

from gputop.control import journal
from gputop.control.server import journal_lock
from gputop.control.settings import Refusal
from gputop.model import Lock
from tests.control.support import apply, folder, locks, state, uuid, wire
from tests.helpers import gputop, python
from tests.rig.machine import ALL

# Every later release must open this. Never edit it: add a sample for a new version.
VERSION_1 = Path(__file__).with_name("journal-v1.json").read_text()


def plant(rig, text=VERSION_1, **changes):
    """A GPU as version 1 left it."""
    rig.set(0, lock_min=1410, lock_max=1410, limit_w=300)
    folder(rig).mkdir(exist_ok=True)
    path = folder(rig) / f"{uuid(0)}.json"
    path.write_text(json.dumps(json.loads(text) | changes) if changes else text)
    return path


def test_a_version_1_journal_is_read_and_restored(machine):
    rig = machine("h100")
    plant(rig)
    assert locks(rig) == {uuid(0): Lock("left_behind", "ml", 4242, 1766649000.0, 1410, 1410, None, 250.0)}
    assert (gputop(rig, "unlock").returncode, state(rig), locks(rig)) == (0, (0, 0, 0, 400), {})


def test_a_new_holder_first_restores_what_was_left_behind(machine):
    rig = machine("h100")
    plant(rig, added_later="ignored")
    with wire(rig) as controller:
        controller.ask(apply(0, power_limit_w=350))
        assert state(rig) == (0, 0, 0, 350)
        controller.finish()
    assert state(rig) == (0, 0, 0, 400)


def test_what_another_user_kept_needs_gpu_and_force(machine):
    rig = machine("h100")
    plant(rig, kept=True, user="zoë")
    plain, named = (
        gputop(rig, "unlock", "--force", PYTHONIOENCODING="ascii"),
        gputop(rig, "unlock", "--gpu", 0),
    )
    assert (plain.returncode, named.returncode) == (0, 1)
    assert "kept by zo?" in plain.stdout and "--force" in named.stderr
    with wire(rig) as controller:
        assert controller.ask({"op": "unlock", "gpus": [uuid(0)]})["cause"] == "held"
        assert controller.ask(apply(0, clock=900, keep=True))["cause"] == "held"
    assert rig.writes() == []
    assert (gputop(rig, "unlock", "--gpu", 0, "--force").returncode, state(rig)) == (0, (0, 0, 0, 400))


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"text": VERSION_1[:100]}, "torn"),
        ({"text": ""}, "torn"),
        ({"text": "[" * 9000}, "torn"),
        ({"text": "[]"}, "not ours"),
        ({"version": 2}, "newer"),
        ({"uuid": uuid(1)}, "not ours"),
        ({"found_power_limit_w": None}, "not ours"),
        ({"settings": {"clock_min_mhz": -1, "clock_max_mhz": -1}}, "not ours"),
    ],
)
def test_a_torn_or_foreign_file_is_reported(machine, changes, problem):
    rig = machine("h100")
    plant(rig, **changes)
    lock = locks(rig)[uuid(0)]
    assert (lock.status, lock.clock_min_mhz) == ("left_behind", None) and problem in lock.problem


def test_odd_files_neither_block_a_reader_nor_pass_for_entries(machine):
    rig = machine("h100")
    real = plant(rig).rename(folder(rig) / "notes.json")
    (folder(rig) / f"{uuid(0)}.json").symlink_to(real)
    os.mkfifo(folder(rig) / f"{uuid(1)}.json")
    (folder(rig) / f"{uuid(2)}.json").mkdir()
    assert [bool(lock.problem) for lock in locks(rig).values()] == [True] * 3


def test_a_torn_file_is_not_obeyed_until_its_gpu_is_named(machine):
    rig = machine("h100")
    plant(rig, VERSION_1[:100])
    for result in (gputop(rig, "unlock"), gputop(rig, "lock", "--gpu", 0, "--clock", 900, "--keep")):
        assert result.returncode == 1 and "torn. `gputop unlock --gpu 0`" in result.stderr
    assert rig.writes() == []
    assert "keeps its present power limit" in gputop(rig, "unlock", "--gpu", 0).stderr
    assert (state(rig), locks(rig)) == ((0, 0, 0, 300), {})


def test_a_limit_that_the_card_cannot_take_is_not_obeyed(machine):
    rig = machine("h100")
    plant(rig, found_power_limit_w=4294967.596)  # as milliwatts, this wraps round
    result = gputop(rig, "unlock")
    assert (result.returncode, state(rig)) == (1, (0, 0, 0, 300)) and "200 to 700 W" in result.stderr
    assert "still at power limit" in gputop(rig, "unlock", "--gpu", 0).stderr
    assert (state(rig), locks(rig)) == ((0, 0, 0, 300), {})


@pytest.mark.system
@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_another_users_file_is_not_obeyed(machine):
    rig = machine("h100")
    os.chown(plant(rig), 4321, -1)
    assert "belongs to user 4321" in gputop(rig, "unlock").stderr
    assert rig.writes() == []


def test_a_reader_can_neither_fake_a_holder_nor_block_one(machine):
    rig = machine("h100")
    with plant(rig).open() as reader:
        fcntl.flock(reader, fcntl.LOCK_EX)
        fcntl.fcntl(reader, fcntl.F_OFD_SETLK, journal.whole_file(fcntl.F_RDLCK))
        assert locks(rig)[uuid(0)].status == "left_behind"
        with wire(rig) as controller:
            assert "result" in controller.ask(apply(0, clock=900))


def test_a_holder_keeps_its_gpu_when_a_cleaner_removes_its_guard_file(machine):
    rig = machine("h100")
    with wire(rig) as holder, wire(rig) as second:
        holder.ask(apply(0, clock=900))
        (folder(rig) / f"{uuid(0)}.lock").unlink()
        assert second.ask({"op": "unlock", "gpus": [uuid(0)], "force": True})["cause"] == "held"
        assert (state(rig)[0], locks(rig)[uuid(0)].status) == (900, "held")


def test_a_guard_file_that_is_removed_as_it_is_opened_still_admits_only_one(monkeypatch):
    leaving, lock = [journal_lock.JournalLock(uuid(0), "GPU 0")], journal_lock._lock

    def lock_just_after_a_release(descriptor):
        while leaving:
            leaving.pop().release()
        lock(descriptor)

    monkeypatch.setattr(journal_lock, "_lock", lock_just_after_a_release)
    monkeypatch.setattr(journal_lock, "_PAUSE_S", 0)
    second = journal_lock.JournalLock(uuid(0), "GPU 0")
    with pytest.raises(Refusal, match="another gputop"):
        journal_lock.JournalLock(uuid(0), "GPU 0")
    second.release()


def test_a_busy_holder_never_looks_gone(machine):
    rig = machine("h100")
    rig.set(ALL, write_ms=0)
    with wire(rig) as controller:
        controller.ask(apply(0, clock=900))
        for clock in range(915, 1900, 15):
            controller.send(apply(0, clock=clock))
            while (lock := locks(rig)[uuid(0)]).clock_max_mhz != clock:
                assert lock.status == "held"


def test_it_imports_where_there_is_no_fcntl():
    script = """
        import sys
        sys.modules["fcntl"] = sys.modules["pwd"] = None
        sys.platform = "win32"
        from gputop.control import journal
        print(journal.read_locks())
    """
    assert python(None, script).stdout == "{}\n"
