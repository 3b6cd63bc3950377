"""Locks that are cleared, or whose record goes wrong, never pass in silence."""

import os
import shutil

import pytest

from tests.control.support import (
    apply,
    controller_of,
    folder,
    holding,
    locks,
    script,
    state,
    tell,
    uuid,
    wire,
)
from tests.helpers import eventually, gputop
from tests.rig.machine import ALL, GPU_IS_LOST, NO_PERMISSION, UNKNOWN

IDLE = (0, 0, 0, 700)


@pytest.mark.parametrize(
    ("flags", "cleared", "words"),
    [
        (("--clock", 1200), {"lock_min": 0, "lock_max": 0}, "the GPU runs at"),
        (("--memory-clock", 810), {"mem_lock_min": 0, "mem_lock_max": 0}, "the memory runs at 10501 MHz"),
    ],
)
def test_a_command_whose_lock_was_cleared_is_no_success(machine, flags, cleared, words):
    rig = machine("rtx4090")
    rig.load(0, "train")
    with holding(rig, "--gpu", 0, *flags, "--", "head", "-1") as owner:
        rig.set(0, **cleared)
        assert words in owner.stderr.readline()
        tell(owner)
        assert (owner.wait(), locks(rig)) == (125, {})


def test_a_plain_hold_ends_when_one_gpus_limit_is_reset(machine):
    rig = machine("h100", "h100")
    with holding(rig, "--gpu", "all", "--power", 300) as owner:
        rig.set(1, limit_w=700)
        assert "GPU 1 is no longer held at power limit 300 W" in owner.stderr.readline()
        assert (owner.wait(), state(rig, 0)) == (1, IDLE)


def test_a_limit_that_another_tool_set_later_outlasts_the_unlock(machine):
    rig = machine("h100")
    gputop(rig, "lock", "--gpu", 0, "--power", 300, "--keep")
    rig.set(0, limit_w=450)
    unlock = gputop(rig, "unlock", "--gpu", 0)
    assert "something else has set the power limit of GPU 0 to 450 W" in unlock.stderr
    assert (unlock.returncode, state(rig), locks(rig)) == (0, (0, 0, 0, 450), {})


def test_the_library_warns_once_and_a_repeat_sets_it_again(machine):
    rig = machine("h100")
    text = """
        import gputop
        with gputop.FrequencyController() as clocks:
            for _ in range(2):
                clocks.set_power_limit(300)
                clocks.wait()
                input("set\\n")
    """
    with script(rig, text) as owner:
        owner.stdout.readline()
        rig.set(0, limit_w=700)
        assert "UserWarning: GPU 0 is no longer held" in owner.stderr.readline()
        tell(owner)
        owner.stdout.readline()
        assert state(rig)[3] == 300
        rig.set(0, limit_w=700)
        tell(owner)
        assert (owner.wait(), owner.stderr.read().count("no longer held")) == (0, 0)


def test_a_setter_that_fails_after_taking_effect_is_undone_or_shows(machine):
    rig = machine("h100")
    rig.fault(0, "nvmlDeviceSet", UNKNOWN)
    with wire(rig) as controller:
        rig.set(0, lock_min=900, lock_max=900)  # as if the failing call had done it
        assert "refusal" in controller.ask(apply(0, clock=900))
        assert (state(rig), locks(rig)) == (IDLE, {})
        rig.set(0, lock_min=900, lock_max=900)
        rig.fault(0, "nvmlDeviceReset", UNKNOWN)
        assert "still at 900 MHz" in controller.ask(apply(0, clock=900))["refusal"]
        assert locks(rig)[uuid(0)].clock_max_mhz == 900
        rig.heal()
        assert (controller.finish(), state(rig), locks(rig)) == (0, IDLE, {})


def test_a_setter_that_is_declined_leaves_another_tools_lock(machine):
    rig = machine("h100")
    rig.set(0, lock_min=600, lock_max=600)
    rig.fault(0, "nvmlDeviceSet", NO_PERMISSION)
    with wire(rig) as controller:
        assert "permission" in controller.ask(apply(0, clock=900))["refusal"]
        assert (rig.writes(), locks(rig)) == ([], {})


def test_a_journal_that_is_removed_or_emptied_comes_back_and_keeps_others_out(machine):
    rig = machine("h100")
    with wire(rig) as holder, wire(rig) as second:
        holder.ask(apply(0, clock=900, power_limit_w=300))
        before = locks(rig)
        for spoil in (shutil.rmtree, lambda place: (place / f"{uuid(0)}.json").write_text("")):
            spoil(folder(rig))
            eventually(lambda: locks(rig) == before)
        assert second.ask(apply(0, clock=600))["cause"] == "held"
        assert (holder.finish(), state(rig), locks(rig)) == (0, IDLE, {})


def test_a_file_in_place_of_the_journals_folder_does_not_pass_for_no_lock(machine):
    rig = machine("h100")
    with wire(rig) as holder:
        holder.ask(apply(0, clock=900))
        before, controller = locks(rig), controller_of(os.getpid())
        controller.suspend()  # or it may make the folder again first
        shutil.rmtree(folder(rig))
        folder(rig).write_text("")
        controller.resume()
        assert "is a file. Remove it" in gputop(rig, "status").stdout
        assert gputop(rig, "pick").returncode == 1
        unlock = gputop(rig, "unlock")
        assert unlock.returncode == 1 and "is a file" in unlock.stderr
        folder(rig).unlink()
        eventually(lambda: locks(rig) == before)
        assert (holder.finish(), state(rig)) == (0, IDLE)


def test_a_controller_that_is_killed_without_its_journal_is_not_said_to_have_restored(machine):
    rig = machine("h100")
    with holding(rig, "--gpu", 0, "--clock", 900) as owner:
        controller = controller_of(owner.pid)
        controller.suspend()
        shutil.rmtree(folder(rig))
        controller.kill()
        assert "may still be in force" in owner.stderr.readline()


def test_unlock_finds_a_gpu_when_a_lost_one_breaks_the_look_up_by_uuid(machine):
    rig = machine("h100", "h100")
    gputop(rig, "lock", "--gpu", 1, "--clock", 900, "--keep")
    rig.fault(0, code=GPU_IS_LOST)
    rig.fault(ALL, "nvmlDeviceGetHandleByUUID", GPU_IS_LOST)
    assert (gputop(rig, "unlock").returncode, state(rig, 1)) == (0, IDLE)
