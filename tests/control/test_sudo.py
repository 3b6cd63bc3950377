"""An ordinary user, and the system's own sudo."""

import json
import os
import signal

import pytest

from gputop.model import is_baseline
from tests import sudo
from tests.control.support import controller_of, has_ended, kill_both, locks, state, uuid
from tests.helpers import eventually, gputop

pytestmark = pytest.mark.system
account, person = sudo.account, sudo.person

LOCK = ("lock", "--gpu", 0, "--clock", 1410, "--power", 300)
FOUND, HELD = (0, 0, 0, 500), (1410, 1410, 0, 300)
both_ways = pytest.mark.parametrize("use_pty", [True, False], ids=["use_pty", "no_pty"])


@pytest.fixture
def rig(machine):
    made = machine("h100")
    made.set(0, limit_w=FOUND[-1])
    return made


@both_ways
@pytest.mark.parametrize("password", [True, False], ids=["password", "no_password"])
def test_the_controller_alone_is_root_and_the_command_keeps_the_terminal(rig, person, password, use_pty):
    user = person(rig)
    user.allow(password=password, use_pty=use_pty)
    command = "trap 'echo survived' INT; echo I am $(id -un); until read a; do :; done; echo got $a; read b"
    screen = user.terminal(*LOCK, "--", "sh", "-c", command)
    screen.see(r"through sudo\? \[y/N\]")
    screen.type("y\r")
    if password:
        screen.see("password for")
        screen.type(user.password + "\r")
    screen.see(f"\nI am {user.name}")
    assert controller_of(screen.pid).uids().effective == 0
    screen.type("\x03")
    screen.see("survived")
    screen.type("words\r")
    screen.see("\ngot words")
    lock = json.loads(user.run(user.gputop, "status", "--json").stdout)["gpus"][0]["lock"]
    assert (state(rig), lock["status"], lock["user"], lock["pid"]) == (HELD, "held", user.name, screen.pid)
    screen.type("\r")
    assert (screen.finish(), state(rig), locks(rig)) == (0, FOUND, {})
    assert user.password not in screen.screen()


@both_ways
@pytest.mark.parametrize("ending", ["Ctrl-C", "hang up", "kill", "kill the group", "kill the controller"])
def test_everything_is_put_back(rig, person, ending, use_pty):
    user = person(rig)
    user.allow(password=False, use_pty=use_pty)
    screen = user.terminal(*LOCK, "--sudo")
    screen.see("Ctrl-C")
    controller = controller_of(screen.pid)
    assert state(rig) == HELD
    {
        "Ctrl-C": lambda: screen.type("\x03"),
        "hang up": screen.hang_up,
        "kill": lambda: os.kill(screen.pid, signal.SIGKILL),
        "kill the group": lambda: os.killpg(screen.pid, signal.SIGKILL),
        "kill the controller": controller.kill,
    }[ending]()
    eventually(lambda: (state(rig), locks(rig)) == (FOUND, {}) and has_ended(controller))
    assert screen.finish() == {"Ctrl-C": 0, "hang up": 0, "kill the controller": 1}.get(ending, -9)


def test_a_second_controller_never_prompts_and_unlock_repairs(rig, person):
    user = person(rig)
    user.allow(password=False, use_pty=False)
    screen = user.terminal(*LOCK, "--sudo")
    screen.see("Ctrl-C")
    user.allow(password=True)
    controller_of(screen.pid).kill()
    assert screen.finish() == 1 and "gputop unlock" in screen.screen()
    assert (state(rig), locks(rig)[uuid(0)].status) == (HELD, "left_behind")
    assert "--sudo" in user.run(user.gputop, "unlock").stderr
    user.allow(password=False)
    assert (user.run(user.gputop, "unlock", "--sudo").returncode, state(rig)) == (0, FOUND)


def test_what_a_killed_session_left_behind_is_restored_after_the_offer(rig, person):
    user = person(rig)
    user.allow(password=False, use_pty=False)
    first = user.terminal(*LOCK, "--sudo")
    first.see("Ctrl-C")
    kill_both(first.pid)
    screen = user.terminal("unlock")
    screen.see("through sudo")
    screen.type("y\r")
    assert (screen.finish(), state(rig)) == (0, FOUND)


@pytest.mark.parametrize("install", ["editable", "user"])
def test_root_finds_a_users_own_installation(rig, person, install):
    user = person(rig, install)
    user.allow(password=False)
    result = user.run(user.gputop, *LOCK, "--sudo", "--keep")
    assert (result.returncode, state(rig)) == (0, HELD), result.stderr
    assert (user.run(user.gputop, "unlock", "--sudo").returncode, state(rig)) == (0, FOUND)


def test_run_locks_through_sudo_and_its_command_stays_the_users(rig, person):
    user = person(rig)
    user.allow(password=False)
    result = user.run(user.gputop, "run", "--gpu", 0, "--clock", 900, "--sudo", "--", "id", "-un")
    assert (result.returncode, result.stdout.strip(), state(rig)) == (0, user.name, FOUND)
    assert [write.what for write in rig.writes()] == ["lock", "unlock"]


def test_a_user_locks_beneath_roots_baseline_and_cannot_make_one(rig, person):
    user = person(rig)
    user.allow(password=False)
    assert gputop(rig, "lock", "--gpu", 0, "--power", 400, "--keep").returncode == 0
    refused = user.run(user.gputop, *LOCK, "--keep").stderr  # the journal's folder is root's now
    assert "add --sudo" in refused and "GPUTOP_RUNTIME_DIR" not in refused
    screen = user.terminal(*LOCK, "--sudo")
    screen.see("Ctrl-C")
    os.kill(screen.pid, signal.SIGKILL)
    eventually(lambda: state(rig) == (0, 0, 0, 400) and is_baseline(locks(rig)[uuid(0)]))
    assert user.run(user.gputop, "lock", "--gpu", 0, "--power", 300, "--keep", "--sudo").returncode == 0
    assert not is_baseline(locks(rig)[uuid(0)])
    gputop(rig, "unlock", "--after-job", SLURM_JOB_USER=user.name, SLURM_JOB_GPUS="0")
    assert state(rig) == (0, 0, 0, 400)


def test_sudo_is_never_run_unasked(rig, person):
    user = person(rig)
    user.allow(password=False)
    result = user.run(user.gputop, *LOCK, "--keep")
    assert result.returncode == 1 and "add --sudo" in result.stderr
    screen = user.terminal(*LOCK)
    screen.see("through sudo")
    screen.type("\r")
    script = "import gputop\nwith gputop.FrequencyController({}) as clocks: clocks.set_frequency(900)"
    assert "pass sudo=True" in user.run(user.python, "-c", script.format("")).stderr
    assert (screen.finish(), rig.writes()) == (1, [])
    assert user.run(user.python, "-c", script.format("sudo=True")).returncode == 0
    assert [write.what for write in rig.writes()] == ["lock", "unlock"]


def test_each_refusal_by_sudo_is_explained(rig, person):
    user = person(rig)
    user.allow(password=False, GPUTOP_RUNTIME_DIR=rig.folder / "elsewhere")
    assert "GPUTOP_RUNTIME_DIR" in user.run(user.gputop, *LOCK, "--sudo").stderr
    user.allow(password=True)
    assert "needs a password" in user.run(user.gputop, *LOCK, "--sudo").stderr
    wrong = user.terminal(*LOCK, "--sudo")
    wrong.see("password for")
    wrong.type("wrong\r")
    wrong.see("sudo refused: 1 incorrect password attempt")
    other = person(rig, "editable").terminal(*LOCK, "--sudo")  # the rule names another installation
    other.see("password for")
    other.type(user.password + "\r")
    assert other.finish() == 1
    assert "An administrator can allow this command" in other.screen().replace("\n", "")
    assert rig.writes() == []


@pytest.mark.parametrize(("password", "use_pty"), [(True, True), (True, False), (False, True)])
def test_in_the_dashboard_l_leads_through_sudo_to_a_lock(rig, person, password, use_pty):
    user = person(rig)
    user.allow(password=password, use_pty=use_pty)
    screen = user.terminal()
    screen.see("H100")
    screen.type("L")
    screen.see(r"(?s)1980 MHz\?.*through sudo")
    screen.type("\r")
    if password:  # otherwise the one question was enough
        screen.see("Type y:")
        screen.type("y\r")
        screen.see("password for")
        screen.type(user.password + "\r")
    screen.see("It unlocks when you quit")
    assert (state(rig)[0], locks(rig)[uuid(0)].user) == (1980, user.name)
    screen.type("-")  # the keys are still the dashboard's, and not sudo's
    screen.see("locked at 1965 MHz")
    screen.type("q")
    assert (screen.finish(), state(rig), locks(rig)) == (0, FOUND, {})
    assert user.password.encode() not in screen.output


def test_the_dashboard_goes_on_after_each_slip_at_sudo(rig, person):
    user = person(rig)
    user.allow(password=True)
    screen = user.terminal()
    screen.see("H100")

    def answer_sudo(keys):
        screen.type("L")
        screen.see(r"MHz\?")
        screen.type("\r")
        screen.see("Type y:")
        screen.type("\rn")  # an Enter too many is no answer
        screen.see("Type y: n")
        screen.type("\x15y\r")
        screen.see(r"password for \w+:\s*\Z")
        screen.type(keys)

    answer_sudo("\x03")
    screen.see("Sudo was cancelled")
    answer_sudo("wrong\r")
    screen.see("1 incorrect password attempt")
    assert rig.writes() == []
    answer_sudo(user.password + "\r")
    screen.see("It unlocks when you quit")
    screen.type("L")
    screen.see("unlocked")
    user.allow(password=True)  # sudo forgets the password
    controller = controller_of(screen.pid)
    controller.kill()
    eventually(lambda: len(screen.family()) == 1)
    answer_sudo(user.password + "\r")
    screen.see("It unlocks when you quit")
