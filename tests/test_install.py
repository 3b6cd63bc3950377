"""The package as users get it: a wheel, in a clean environment outside the checkout."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import tomlkit

from tests.rig import JOB, Terminal

pytestmark = [pytest.mark.system, pytest.mark.timeout(600)]

CHECKOUT = Path(__file__).parent.parent
# .ci/run sets these where it can get other Pythons.
OLDEST_PYTHON = os.environ.get("OLDEST_PYTHON", sys.executable)
NEWEST_PYTHON = os.environ.get("NEWEST_PYTHON", sys.executable)
COMMANDS = [
    ("status", "--json"),
    ("ps", "--tree"),
    ("pick", "--memory", "1G"),
    ("lock", "--gpu", "0", "--clock", "900", "--keep"),
    ("unlock",),
    ("run", "--record", "run.db", "--", *JOB, "--work", "0.1"),
    ("report", "run.db", "--csv", "run.csv"),
    ("report", "run.csv"),
    ("completion", "bash"),
]


def oldest_dependencies():
    project = tomlkit.parse((CHECKOUT / "pyproject.toml").read_text())["project"]
    extras = [line for name in ("html", "serve", "stacks") for line in project["optional-dependencies"][name]]
    floors = [re.match(r"([\w-]+)>=([\d.]+)", line) for line in (*project["dependencies"], *extras)]
    return [f"{floor[1]}=={floor[2]}" for floor in floors]


@pytest.fixture
def rig(machine, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return machine("desktop")


def install(python, *pins):
    subprocess.run([sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", CHECKOUT], check=True)
    subprocess.run([python, "-m", "venv", "env"], check=True)
    (wheel,) = Path().glob("gputop-*.whl")
    subprocess.run(["env/bin/pip", "install", "-q", "--no-compile", wheel, *pins], check=True)
    (package,) = Path().glob("env/lib/python3.??/site-packages/gputop")
    assert files_in(package) == files_in(CHECKOUT / "gputop")


def files_in(folder):
    return {path.relative_to(folder) for path in folder.rglob("*.*") if "__pycache__" not in path.parts}


def run(rig, *arguments):
    return subprocess.run(["env/bin/gputop", *arguments], env=rig.env, capture_output=True, text=True)


def use_the_dashboard_and_the_commands(rig):
    with Terminal(["env/bin/gputop"], rig.env, 80, 24) as screen:
        screen.see(r"5200 .*python train\.py")
        screen.type("t")
        screen.see("3 jobs")
        screen.type("L")
        screen.see(r"MHz\?")
        screen.type("\r")
        screen.see("3105 lock")
        assert rig.get(0, "lock_max") == 3105
        screen.type("w")
        screen.see("Why: ")
        screen.type("\x1b")
        screen.see_no("Why: ")
        screen.type("q")
        assert screen.finish() == 0
    assert rig.get(0, "lock_max") == 0
    for command in COMMANDS:
        done = run(rig, *command)
        assert done.returncode == 0, done.stderr


def test_the_oldest_python_with_the_oldest_dependencies_and_extras(rig):
    install(OLDEST_PYTHON, *oldest_dependencies())
    use_the_dashboard_and_the_commands(rig)
    assert run(rig, "report", "run.db", "--html", "run.html").returncode == 0


def test_the_newest_python_with_no_extras_and_then_the_advice_followed(rig):
    install(NEWEST_PYTHON)
    use_the_dashboard_and_the_commands(rig)
    page = "report", "run.db", "--html", "run.html"
    refused = run(rig, *page)
    assert refused.returncode == 1
    subprocess.run(refused.stderr.partition("Run: ")[2], shell=True, check=True)
    assert run(rig, *page).returncode == 0
