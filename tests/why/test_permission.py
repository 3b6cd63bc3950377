"""An ordinary user looks at root's job, with and without real sudo."""

import json
import shutil
from pathlib import Path

import pytest

from gputop.jobs.py_spy import find_py_spy
from tests.sudo import PYTHON, account, person  # noqa: F401
from tests.why.support import hang_on, launch

pytestmark = pytest.mark.system


@pytest.fixture
def rig(machine):
    return machine(*["h100"] * 3)


@pytest.fixture
def user(person, rig):  # noqa: F811
    """Their sudo rule, once they have one, allows py-spy and nothing else."""
    user = person(rig)
    user.allowed = shutil.copy(find_py_spy(), Path(user.python).parent)
    return user


@pytest.fixture
def pid(cleanup, tmp_path):
    return launch(cleanup, tmp_path)[0]


def explained(user, *arguments):
    done = user.run(user.gputop, "why", "--json", *arguments)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["jobs"][0], done.stderr


def test_sudo_is_used_only_when_asked_for(user, pid):
    user.allow(password=False)
    job, _ = explained(user, pid)
    assert job["stacks"] == []
    assert job["problem"].endswith(f"another user's job. Run: gputop why {pid} --sudo")
    job, _ = explained(user, pid, "--sudo")
    assert (job["problem"], job["verdict"]) == (None, "ranks_differ")
    assert job["stacks"][0]["frames"][0]["function"] == "save_checkpoint"


def test_a_refusal_by_sudo_leaves_the_account_without_stacks(user, pid):
    user.allow(password=True)
    job, said = explained(user, pid, "--sudo")
    assert job["stacks"] == []
    assert "sudo did not run" in said


@pytest.mark.parametrize("answer", ["y", "n"])
def test_in_a_terminal_it_asks(user, pid, answer):
    user.allow(password=True)
    screen = user.terminal("why", pid)
    screen.see(r"through sudo\? \[y/N\]")
    screen.type(f"{answer}\r")
    if answer == "y":
        screen.see("password for")
        screen.type(f"{user.password}\r")
    screen.see("differs: it is in save_checkpoint" if answer == "y" else "Stacks need root")


def test_the_w_page_waits_for_its_key_and_survives_a_cancelled_password(user, rig, cleanup, tmp_path):
    user.allow(password=True)
    hang_on(rig, launch(cleanup, tmp_path))
    screen = user.terminal()
    screen.see("2 of 3 processes wait")
    screen.type("w")
    screen.see(r"Stacks need root[\s\S]*press S")
    assert b"password for" not in screen.output
    for answer, outcome in (("\x03", "sudo did not run"), (f"{user.password}\r", "it is in save_checkpoint")):
        screen.type("S")
        screen.see("password for")
        screen.type(answer)
        screen.see(outcome)
    screen.type("r")
    screen.see("Looking inside")
    screen.type("\x1b")  # sudo takes none of the keys
    screen.see("3 processes ─")
