"""`gputop lock` and `gputop unlock`."""

import contextlib
import json
import os
import re
import signal
from unittest import mock

import pytest

from gputop.commands.shared.consent import check_allocation
from gputop.errors import UsageError
from gputop.model import Gpu
from tests.control.support import controller_of, folder, holding, locks, state, tell, uuid
from tests.helpers import gputop
from tests.rig import GPUTOP
from tests.rig.machine import GPU_IS_LOST, GRAPHICS, UNKNOWN

IDLE = (0, 0, 0, 700)
CLOCK = ("--gpu", 0, "--clock", 1410)
NO_SUCH_PID = 4190001


def test_the_command_runs_on_what_is_locked_and_gives_its_status(machine):
    rig = machine("h100", "h100", "h100")
    command = f"echo $CUDA_VISIBLE_DEVICES; cat; {GPUTOP} status --json; exit 7"
    flags = ("--gpu", "2,1", "--clock", "900-1400", "--power", 300)
    result = gputop(rig, "lock", *flags, "--", "sh", "-c", command, input="typed\n")
    visible, typed, status = result.stdout.splitlines()
    assert (result.returncode, visible, typed) == (7, f"{uuid(2)},{uuid(1)}", "typed")
    free, *held = (gpu["lock"] for gpu in json.loads(status)["gpus"])
    assert free is None
    assert [(lock["status"], lock["clock_min_mhz"], lock["clock_max_mhz"]) for lock in held] == [
        ("held", 900, 1395)
    ] * 2
    assert result.stderr.count("the nearest is 900-1395 MHz") == 1
    assert {(write.gpu, write.what) for write in rig.writes()} == {
        (gpu, what) for gpu in (1, 2) for what in ("lock", "unlock", "limit")
    }
    assert ([state(rig, gpu) for gpu in range(3)], locks(rig)) == ([IDLE] * 3, {})


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        ("--gpu 0 --clock 5000", 2, "Choose from 345 to 1980 MHz"),
        ("--gpu 0 --clock -255", 2, "Choose from 345 to 1980 MHz"),
        ("--gpu 0 --clock 1410-900", 2, "reversed"),
        ("--gpu 0 --power nan", 2, "not a number"),
        ("--gpu 0,1 --power 300", 2, "GPU 1 cannot take a power limit of 300 W. Choose from 90 to 180 W"),
        ("--gpu 0,1 --clock 1410", 1, "older than Volta"),
        ("--gpu 0 --memory-clock 810", 1, "one memory clock"),
        ("--gpu 5 --clock 1410", 2, "no GPU 5"),
        ("--gpu 2 --clock 1410", 1, "GPU 2 cannot be locked"),
        ("--gpu 0", 2, "--clock"),
        ("--clock 1410", 2, "--gpu"),
        ("--gpu 0 --clock 1410 --keep -- true", 125, "Choose one"),
        ("--gpu 0 --clock 1410 -- true", 125, "outside CUDA_VISIBLE_DEVICES"),
    ],
)
def test_bad_input_writes_nothing(machine, flags, status, words):
    rig = machine("h100", "gtx1080", "h100")
    rig.fault(2, code=GPU_IS_LOST)
    result = gputop(rig, "lock", *flags.split(), CUDA_VISIBLE_DEVICES="1", CUDA_DEVICE_ORDER="PCI_BUS_ID")
    assert result.returncode == status and words in result.stderr
    assert (result.stderr.count("\n"), rig.writes(), folder(rig).exists()) == (1, [], False)


def test_without_a_journal_nothing_is_changed(machine):
    rig = machine("h100")
    folder(rig).write_text("a file, where the folder should be")
    result = gputop(rig, "lock", *CLOCK, "--", "echo", "ran")
    assert (result.returncode, result.stdout, rig.writes()) == (125, "", [])
    assert "GPUTOP_RUNTIME_DIR" in result.stderr


def test_a_card_that_lists_no_clocks_can_still_be_locked(machine):
    rig = machine("gb10")
    assert gputop(rig, "lock", "--gpu", 0, "--clock", 1503, "--keep").returncode == 0
    assert state(rig)[:2] == (1503, 1503)


def test_it_holds_until_ctrl_c_and_yields_to_nobody(machine, terminal):
    rig = machine("h100", "h100")
    screen = terminal(rig, "lock", *CLOCK)
    screen.see("Ctrl-C")
    second = gputop(rig, "lock", "--gpu", "all", "--clock", 900, "--keep")
    named = gputop(rig, "unlock", "--gpu", 0, "--force")
    for result in (second, named):
        assert result.returncode == 1 and f"(PID {screen.pid})" in result.stderr
    plain = gputop(rig, "unlock")
    assert (plain.returncode, len(rig.writes())) == (0, 1)
    for text in (named.stderr, plain.stdout):
        assert re.search(rf"has held it for \d+s, on pts/\d+.* run `kill {screen.pid}`", text)
    screen.type("\x03")
    assert (screen.finish(), state(rig)) == (0, IDLE)


def test_a_dropped_connection_puts_everything_back(machine, terminal):
    rig = machine("h100")
    screen = terminal(rig, "lock", *CLOCK, "--", "sh", "-c", "echo running; exec sleep 600")
    screen.see("running")
    screen.hang_up()
    assert (screen.finish(), state(rig)) == (128 + signal.SIGHUP, IDLE)


def test_a_command_that_lost_its_lock_does_not_pass_for_a_success(machine):
    rig = machine("h100")
    with holding(rig, *CLOCK, "--", "head", "-1") as owner:
        controller_of(owner.pid).kill()
        assert "put back early" in owner.stderr.readline()
        tell(owner)
        assert (owner.wait(), state(rig)) == (125, IDLE)


def test_kept_settings_add_up_and_unlock_restores_what_was_first_found(machine):
    rig = machine("h100", "h100")
    rig.set(0, limit_w=500, no_persistence=1)
    assert "persistence mode is off" in gputop(rig, "lock", "--gpu", 0, "--power", 400, "--keep").stderr
    gputop(rig, "lock", *CLOCK, "--power", 300, "--keep")
    rig.fault(1, "nvmlDeviceSet", UNKNOWN)
    assert gputop(rig, "lock", "--gpu", "all", "--clock", 900, "--keep").returncode == 1
    assert (state(rig), locks(rig)[uuid(0)].status) == ((1410, 1410, 0, 300), "kept")
    assert "gputop unlock" in gputop(rig, "lock", *CLOCK, "--", "true").stderr
    assert (gputop(rig, "unlock").returncode, state(rig), locks(rig)) == (0, (0, 0, 0, 500), {})


def test_another_tools_lock_is_cleared_only_on_a_gpu_that_is_named(machine):
    rig = machine("rtx4090", "gtx1080")
    rig.set(0, lock_min=900, lock_max=900, mem_lock_min=810, limit_w=400)
    assert (gputop(rig, "unlock").stdout, rig.writes()) == ("Nothing to restore.\n", [])
    rig.process(0, NO_SUCH_PID, 1000)
    assert (gputop(rig, "unlock", "--gpu", "all").returncode, rig.writes()) == (1, [])
    assert (gputop(rig, "unlock", "--gpu", "all", "--force").returncode, state(rig)) == (0, (0, 0, 0, 400))


def test_unlock_restores_the_gpus_that_it_can(machine):
    rig = machine("h100", "h100")
    gputop(rig, "lock", "--gpu", "all", "--clock", 900, "--keep")
    rig.fault(0, code=GPU_IS_LOST)
    result = gputop(rig, "unlock")
    assert (result.returncode, state(rig, 1), list(locks(rig))) == (1, IDLE, [uuid(0)])


def test_only_another_users_compute_process_needs_force(machine):
    rig = machine("h100")
    rig.process(0, rig.spawn("python mine.py"), 1000)
    rig.process(0, NO_SUCH_PID + 1, 100, kinds=GRAPHICS)
    assert gputop(rig, "lock", *CLOCK, "--", "true").returncode == 0
    rig.process(0, NO_SUCH_PID, 1000)
    refused = gputop(rig, "lock", *CLOCK, "--keep", input="yes\n")
    assert (refused.returncode, state(rig)) == (1, IDLE)
    assert f"PID {NO_SUCH_PID}" in refused.stderr and "mine.py" not in refused.stderr
    assert (gputop(rig, "lock", *CLOCK, "--keep", "--force").returncode, state(rig)[0]) == (0, 1410)


@pytest.mark.parametrize(("answer", "status", "clock"), [("y", 1, 0), ("yes", 0, 1410)])
def test_in_a_terminal_it_takes_a_typed_yes(machine, terminal, answer, status, clock):
    rig = machine("h100")
    rig.process(0, NO_SUCH_PID, 1000)
    screen = terminal(rig, "lock", *CLOCK, "--keep")
    screen.see("Type yes")
    screen.type(answer + "\r")
    assert (screen.finish(), state(rig)[0]) == (status, clock)


def test_a_yes_that_was_typed_before_the_question_is_no_answer(machine, terminal):
    rig = machine("h100")
    rig.process(0, NO_SUCH_PID, 1000)
    screen = terminal(rig, "lock", *CLOCK, "--keep", wrapper=("sh", "-c", 'read _; exec "$@"', "sh"))
    screen.type("start\ryes\r")
    screen.see("Type yes")
    screen.type("no\r")
    assert (screen.finish(), rig.writes()) == (1, [])


@pytest.mark.system
@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_under_sudo_the_person_is_the_holder_and_is_warned(machine):
    rig = machine("h100")
    rig.process(0, rig.spawn("python mine.py", uid=4321), 1000)
    result = gputop(rig, "lock", *CLOCK, "--", GPUTOP, "status", SUDO_UID="4321")
    assert "the command runs as root" in result.stderr and "held by 4321" in result.stdout


def test_inside_a_slurm_job_another_gpu_needs_force(machine):
    rig = machine("h100", "h100")
    job = {"SLURM_JOB_ID": "7", "CUDA_VISIBLE_DEVICES": "1"}
    refused = gputop(rig, "lock", *CLOCK, "--keep", **job)
    assert (refused.returncode, rig.writes()) == (2, []) and "Slurm job 7" in refused.stderr
    assert (gputop(rig, "lock", *CLOCK, "--keep", "--force", **job).returncode, state(rig)[0]) == (0, 1410)


@pytest.mark.parametrize(
    ("count", "variables", "allowed"),
    [
        (4, {"CUDA_VISIBLE_DEVICES": "1,2"}, [1, 2]),
        (4, {"SLURM_STEP_GPUS": "3"}, [3]),
        (4, {"SLURM_JOB_GPUS": "1", "CUDA_VISIBLE_DEVICES": "0,1"}, [1]),
        (2, {"SLURM_JOB_GPUS": "6,7", "CUDA_VISIBLE_DEVICES": "0,1"}, [0, 1]),  # a cgroup hides the rest
        (4, {}, []),
    ],
)
def test_which_gpus_are_a_slurm_jobs(count, variables, allowed):
    gpus, passed = [Gpu(index) for index in range(count)], []
    with mock.patch.dict(os.environ, {"SLURM_JOB_ID": "7", **variables}, clear=True):
        for gpu in gpus:
            with contextlib.suppress(UsageError):
                check_allocation([gpu], gpus, force=False)
                passed.append(gpu.index)
    assert passed == allowed
