"""How a user's command is started, seen through `gputop pick`."""

import os
import signal
import subprocess
import sys

import pytest

from gputop.jobs.launch import RunningCommand
from gputop.model import Gpu, MigInstance
from tests.helpers import gputop
from tests.rig import GPUTOP

COUNT_INTERRUPTS = """
import os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
print("ready", flush=True)
while (info := signal.sigwaitinfo({signal.SIGINT, signal.SIGTERM})).si_signo == signal.SIGINT:
    print("passed on" if info.si_pid == os.getppid() else "from the keyboard", flush=True)
"""


@pytest.mark.parametrize(
    ("text", "mode", "status"),
    [(None, 0, 127), ("exit 3", 0o644, 126), ("#!/no/such/shell", 0o755, 127), ("kill -9 $$", 0o755, 137)],
)
def test_exit_statuses_follow_timeout(machine, tmp_path, text, mode, status):
    path = tmp_path / "job"
    if text:
        path.write_text(text + "\n")
        path.chmod(mode)
    result = gputop(machine("h100"), "pick", "--", path)
    assert result.returncode == status and ("cannot run" in result.stderr) == (status < 128)


def test_ctrl_c_arrives_once_and_a_kill_is_passed_on(machine, terminal):
    screen = terminal(machine("h100"), "pick", "--", sys.executable, "-c", COUNT_INTERRUPTS)
    screen.see("ready")
    screen.type("\x03")
    screen.see("from the keyboard")
    os.kill(screen.pid, signal.SIGINT)
    screen.see("passed on")
    os.kill(screen.pid, signal.SIGTERM)
    assert (screen.finish(), screen.screen().count("passed on")) == (0, 1)


def test_nohup_and_the_shells_files_reach_the_command(machine):
    line = f"trap '' HUP; {GPUTOP} pick -- sh -c 'kill -HUP $$ $PPID; cat <&5' 5<<END\nalive\nEND"
    assert subprocess.check_output(["sh", "-c", line], env=machine("h100").env, text=True) == "alive\n"


def test_waiting_can_time_out_and_gives_the_signals_back():
    before = signal.getsignal(signal.SIGTERM)
    job = RunningCommand(["sleep", "600"])
    assert job.wait(0.01) is None
    job.signal(signal.SIGTERM)
    assert (job.wait(), job.wait(0), signal.getsignal(signal.SIGTERM)) == (143, 143, before)


def test_a_command_stays_on_its_mig_instance(monkeypatch, capfd):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-b")
    gpu = Gpu(0, "GPU-1", mig=(MigInstance(0, "MIG-aa"), MigInstance(1, "MIG-bb")))
    RunningCommand(["printenv", "CUDA_VISIBLE_DEVICES"], [gpu]).wait()
    assert capfd.readouterr().out == "MIG-bb\n"


def test_the_exit_status_comes_through_where_sigchld_was_ignored(machine):
    done = subprocess.run(
        [GPUTOP, "pick", "--", "sh", "-c", "exit 7"],
        env=machine("h100").env,
        preexec_fn=lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN),
    )
    assert done.returncode == 7
