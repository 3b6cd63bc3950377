"""Jobs to look inside."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from gputop.jobs import obstacles
from tests.helpers import eventually, gputop
from tests.real_jobs import START_PATIENCE_S, start, torchrun

# Without the right to read a sibling, these would test the remedy, which test_permission.py does.
needs_permission = pytest.mark.skipif(
    obstacles.ptrace_scope() > 0 and os.geteuid() != 0, reason="kernel.yama.ptrace_scope bars py-spy"
)

# A launcher that gputop knows by its name, and that needs no PyTorch.
LAUNCHER = """
import os, subprocess, sys
size, script = sys.argv[1:]
ranks = [
    subprocess.Popen(
        [sys.executable, "-S", script],
        env=dict(os.environ, RANK=str(n), LOCAL_RANK=str(n), WORLD_SIZE=size, LOCAL_WORLD_SIZE=size),
    )
    for n in range(int(size))
]
for rank in ranks:
    rank.wait()
"""
# Each rank prints its number and its PID. Rank 1 goes its own way.
HANG = """
import os, signal, time

def save_checkpoint():
    password = "hunter2"; time.sleep(600)

def all_reduce():
    signal.pause()

in_a_variable = "s3cr" + "3t"
os.write(1, f"{os.environ['RANK']} {os.getpid()}\\n".encode())
if os.environ["RANK"] == "1":
    save_checkpoint()
all_reduce()
"""


def write_job(folder, script=HANG, ranks=3, python=sys.executable):
    """The command that launches the script."""
    (folder / "torchrun").write_text(LAUNCHER)
    (folder / "train.py").write_text(textwrap.dedent(script))
    return [python, "-S", str(folder / "torchrun"), str(ranks), str(folder / "train.py")]


def rank_pids(stream, ranks=3):
    return [int(line.split()[1]) for line in sorted(stream.readline() for _ in range(ranks))]


def launch(cleanup, folder, script=HANG, ranks=3):
    """The PIDs of the ranks of a running job."""
    launcher = start(cleanup, write_job(folder, script, ranks), stdout=subprocess.PIPE, env=os.environ)
    return rank_pids(cleanup.enter_context(launcher.stdout), ranks)


def hang_on(rig, pids):
    for gpu, pid in enumerate(pids):
        rig.load(gpu, "idle" if gpu == 1 else "hung")
        rig.process(gpu, pid, 60_000, sm=0 if gpu == 1 else 100)


def why(*arguments, rig=None):
    """The one job that `gputop why --json` explains."""
    done = gputop(rig, "why", "--json", *arguments)
    assert (done.returncode, done.stderr) == (0, "")
    (job,) = json.loads(done.stdout)["jobs"]
    return job


class Training:
    """The running job of training.py."""

    def __init__(self, cleanup, folder, ranks=3):
        self.folder, self.ranks = folder, ranks
        self._ask_for("healthy")
        script = Path(__file__).with_name("training.py")
        self.pid = torchrun(cleanup, script, folder, ranks=ranks).pid

    def play(self, scene):
        """Returns the ranks' PIDs, once all are in the scene."""
        self._ask_for(scene)
        eventually(lambda: [words[0] for words in self.reports()] == [scene] * self.ranks, START_PATIENCE_S)
        return [int(words[1]) for words in self.reports()]

    def reports(self):
        return [file.read_text().split() for file in sorted(self.folder.glob("[0-9]"))]

    def _ask_for(self, scene):
        (self.folder / "next").write_text(scene)
        (self.folder / "next").rename(self.folder / "scene")
