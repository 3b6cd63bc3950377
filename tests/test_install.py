"""The package as users get it: a wheel, in a clean environment outside the checkout."""

import re
import subprocess
import sys
from importlib.metadata import requires
from pathlib import Path

import pytest

from tests.rig import Terminal

CHECKOUT = Path(__file__).parent.parent


def oldest_dependencies():
    floors = (re.match(r"([\w-]+)\b[^;]*>=([\d.]+)", requirement) for requirement in requires("gputop"))
    needed = {"nvidia-ml-py", "plotext", "psutil", "rich", "textual"}
    pins = [f"{floor[1]}=={floor[2]}" for floor in floors if floor and floor[1] in needed]
    assert len(pins) == len(needed)
    return pins


@pytest.mark.system
@pytest.mark.timeout(600)
def test_the_main_job_from_a_wheel_with_the_oldest_dependencies(machine, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    subprocess.run([sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", CHECKOUT], check=True)
    subprocess.run([sys.executable, "-m", "venv", "env"], check=True)
    (wheel,) = tmp_path.glob("gputop-*.whl")
    subprocess.run(["env/bin/pip", "install", "-q", wheel, *oldest_dependencies()], check=True)
    assert next(tmp_path.glob("env/lib/*/site-packages/gputop/py.typed"))

    rig = machine("desktop")
    with Terminal(["env/bin/gputop"], rig.env, 80, 24) as screen:
        screen.see(r"5200 .*python train\.py")
        screen.type("L")
        screen.see(r"MHz\?")
        screen.type("\r")
        screen.see("3105 lock")
        assert rig.get(0, "lock_max") == 3105
        screen.type("g")
        screen.see("100┤")
        screen.type("q")
        assert screen.finish() == 0
    assert rig.get(0, "lock_max") == 0

    missing_extra = subprocess.run(["env/bin/gputop", "serve"], env=rig.env, capture_output=True, text=True)
    assert missing_extra.returncode == 1 and "[serve]" in missing_extra.stderr
