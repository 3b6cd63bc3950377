"""A pynvml that is missing, too old or someone else's gets one line with the remedy."""

import shutil
import subprocess
import sys
from pathlib import Path

import pynvml
import pytest

import gputop as package
from tests.helpers import gputop, python

FOREIGN = "__version__ = '11.5.3'\nclass NVMLError(Exception): pass\n"
OLD = Path(pynvml.__file__).read_text().replace("def nvmlDeviceGetTemperatureV(", "def _gone(")
MISSING = "raise ModuleNotFoundError(name='pynvml')"


@pytest.mark.parametrize(
    ("code", "command", "remedy"),
    [
        (FOREIGN, "status", "pip uninstall"),
        (OLD, "lock --gpu 0 --clock 1000", "pip uninstall"),
        ("print 'Python 2'", "pick", "pip uninstall"),
        (MISSING, "tune --gpu 0 -- true", "nvidia-ml-py is not installed"),
    ],
    ids=["foreign", "old", "broken", "missing"],
)
def test_a_command_names_the_remedy(machine, tmp_path, code, command, remedy):
    (tmp_path / "pynvml.py").write_text(code)
    result = gputop(machine("h100"), *command.split(), PYTHONPATH=str(tmp_path))
    assert result.returncode == 3
    assert remedy in result.stderr.splitlines()[0]


def test_the_library_raises_its_own_error(machine, tmp_path):
    (tmp_path / "pynvml.py").write_text(FOREIGN)
    script = """
        import gputop
        for call in ("snapshot()", "measure()", "FrequencyController(0)"):
            try:
                eval(f"gputop.{call}")
            except gputop.GputopError as error:
                print(error)
    """
    result = python(machine("h100"), script, PYTHONPATH=str(tmp_path))
    assert result.stdout.count("pip uninstall") == 3, result.stderr


def test_the_controller_names_the_remedy(tmp_path):
    """It ignores PYTHONPATH, but looks beside gputop first."""
    shutil.copytree(Path(package.__file__).parent, tmp_path / "gputop")
    (tmp_path / "pynvml.py").write_text(FOREIGN)
    command = [sys.executable, "-I", "-B", tmp_path / "gputop/control/process.py"]
    result = subprocess.run(command, input="", capture_output=True, text=True)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "pip uninstall" in result.stderr
