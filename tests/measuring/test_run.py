import json
import os
import re
import shlex
import signal
import subprocess
import sys

import psutil
import pytest

from gputop.recording.reader import Recording
from tests import starts
from tests.helpers import PATIENCE_S, eventually, gputop
from tests.rig import GPUTOP, JOB
from tests.rig.machine import GPU_IS_LOST, GRAPHICS, UNKNOWN

SHELL_JOB = shlex.join(JOB)
QUICK_TO_KILL = """
from gputop.commands import main
from gputop.jobs import ending
ending._GRACE_S = 2
raise SystemExit(main())
"""
QUICK_TO_WARN = """
from gputop.commands import main
from gputop.measuring import command
command._LONGEST_DOUBT_S = 1
raise SystemExit(main())
"""


@pytest.fixture
def run(tmp_path):
    def measure(rig, *arguments, **options):
        result = gputop(rig, "run", "--output", tmp_path / "run.json", *arguments, **options)
        return result, json.loads((tmp_path / "run.json").read_text())

    return measure


@pytest.fixture
def start(cleanup):
    def started(rig, *arguments, program=(GPUTOP,)):
        process = cleanup.enter_context(starts.start([*program, "run", *arguments], rig.env))
        cleanup.callback(process.terminate)
        return process

    return started


def words(text):
    return " ".join(text.split())


def energy_error(rig, result, gpu):
    """While Python starts and ends, which a busy machine draws out, the card idles."""
    truth = json.loads(result.stdout)
    idle_j = rig.get(gpu["index"], "idle_w") * (gpu["duration_s"] - truth["seconds"])
    return abs(gpu["energy_j"] / (truth["energy_j"] + idle_j) - 1)


def test_measures_a_job_on_the_gpu_that_it_used(machine, run):
    rig = machine("h100", "h100", jitter=0.04)
    rig.process(0, rig.spawn("python other.py"), 500)
    rig.process(1, rig.spawn("Xorg"), 300, kinds=GRAPHICS)
    result, summary = run(rig, "--", *JOB, "--gpu", 1, "--work", 3, "--spike-mib", 30000, "--exit", 7)
    (gpu,) = summary["gpus"]
    assert result.returncode == summary["exit_status"] == 7
    assert summary["duration_s"] >= 3
    assert (gpu["index"], gpu["energy_method"]) == (1, "counter")
    assert energy_error(rig, result, gpu) < 0.02
    assert (gpu["memory_peak_mib"], gpu["memory_headroom_mib"]) == (30300, 81559 - 480 - 30300)
    assert [process["memory_peak_mib"] for process in gpu["processes"]] == [30000]
    assert gpu["power_min_w"] <= gpu["power_mean_w"] <= gpu["power_max_w"] == pytest.approx(600, rel=0.05)
    assert gpu["utilization_mean"] > 20 < gpu["sm_activity_mean"]
    assert gpu["seconds_by_state"].keys() & {"busy", "light"}
    for said in ("30,300 MiB of 81,559 MiB, headroom", "Wh), by the energy counter", "spike can be missed"):
        assert said in words(result.stderr)
    assert "shared" not in result.stderr


def test_energy_without_a_counter(machine, run):
    rig = machine("gtx1080", branch=470, jitter=0.04)

    def error():
        result, summary = run(rig, "--", *JOB, "--work", 3, "--watts", 170)
        assert "from power samples" in result.stderr
        return energy_error(rig, result, summary["gpus"][0])

    assert any(error() < 0.05 for _ in range(3))  # a busy machine can delay the sample at an edge


def test_tells_the_commands_tree_from_another_job(machine, run):
    rig = machine("h100")
    rig.process(0, rig.spawn("serve --api-key hunter2"), 500)
    child, orphan = f"env -u GPUTOP_RUN {SHELL_JOB} --work 1 --mib 1000", f"{SHELL_JOB} --work 1 --mib 2000"
    result, summary = run(rig, "--", "sh", "-c", f"{{ (setsid {orphan} &); {child}; }} | cat")
    (gpu,) = summary["gpus"]
    assert [process["memory_peak_mib"] for process in gpu["processes"]] == [2000, 1000]
    assert [process["command"] for process in gpu["other_processes"]] == ["serve --api-key ***"]
    assert "Another job shared GPU 0" in result.stderr
    assert "hunter2" not in result.stderr


def test_says_when_no_gpu_process_is_the_commands(machine, start, tmp_path):
    process = start(machine("container"), "--stall-timeout", 0.1, "--output", tmp_path / "o", "--", "cat")
    assert "--stall-timeout cannot work" in process.stderr.readline()
    out, err = process.communicate("its own stdin", PATIENCE_S)
    assert (process.returncode, out) == (0, "its own stdin")
    assert "its own memory is unknown and --stall-timeout cannot work" in words(err)
    assert [gpu["processes"] for gpu in json.loads((tmp_path / "o").read_text())["gpus"]] == [[], []]


def test_a_peer_that_cannot_be_read_holds_the_timeout_back_with_one_warning(machine, start):
    rig = machine("h100", "h100")
    rig.load(0, "hung")
    rig.fault(1, "nvmlDeviceGetUtilizationRates", UNKNOWN)
    program = sys.executable, "-c", QUICK_TO_WARN
    job = start(rig, "--stall-timeout", 1, "--", "sh", "-c", "echo $$; exec cat", program=program)
    pid = int(job.stdout.readline())
    for gpu in (1, 0):
        rig.process(gpu, pid, 4000)
    warning = "--stall-timeout waits until GPU 1 can be read"
    assert any(warning in line for line in job.stderr)
    with pytest.raises(subprocess.TimeoutExpired):
        job.wait(1.5)
    job.stdin.close()
    assert warning not in job.stderr.read()
    assert job.wait() == 0


def test_a_stall_ends_its_own_job_and_no_other(machine, start, cleanup, tmp_path):
    """The bystander waits on GPU 1, the only one that it reports, for its own work on GPU 3."""
    rig = machine("h100", "h100", "h100", "h100")
    for gpu, load in ((1, "hung"), (2, "hung"), (3, "train")):
        rig.load(gpu, load)
    rig.process(2, rig.spawn("python stuck.py"), 500, sm=100)
    flags = "--stall-timeout", 1, "--gpu", 1, "--record", tmp_path / "run.db"
    bystander = start(rig, *flags, "--", "sh", "-c", "echo $$; exec cat")
    pid = int(bystander.stdout.readline())
    for gpu in (3, 1):
        rig.process(gpu, pid, 4000)
    launcher = "sh", "-c", 'trap "echo TERM; exit" TERM; "$@" & wait', "sh"
    rank = "sh", "-c", f"trap '' TERM; echo $$; exec {SHELL_JOB} --work 0 --hang"
    program = sys.executable, "-c", QUICK_TO_KILL
    stuck = start(rig, "--stall-timeout", 1, "--", *launcher, *rank, program=program)
    deaf = psutil.Process(int(stuck.stdout.readline()))
    cleanup.callback(lambda: deaf.is_running() and deaf.kill())
    assert stuck.wait(3 * PATIENCE_S) == 124
    assert not deaf.is_running() or deaf.status() == psutil.STATUS_ZOMBIE
    assert "TERM" in stuck.stdout.read()
    said = stuck.stderr.read()
    assert "GPU 0 has been stalled for" in said
    assert "exit status 124" in said
    _, said = bystander.communicate("", PATIENCE_S)
    assert (bystander.returncode, re.findall(r"(?m)^GPU (\d)", said)) == (0, ["1"])
    assert {gpu.index for snapshot in Recording(str(tmp_path / "run.db")) for gpu in snapshot.gpus} == {1}


def test_a_closed_stream_stays_closed_and_the_status_is_the_commands(machine):
    """With no stderr, what we have to say must not land in the command's stdout."""
    rig = machine("h100")
    for closed, command, printed in ((1, "", ""), (2, "echo own; sleep 1;", "own\n")):
        run = f"{GPUTOP} run --stall-timeout 0.1 -- sh -c '{command} [ -e /dev/fd/{closed} ] || exit 3'"
        result = subprocess.run(f"{run} {closed}>&-", shell=True, env=rig.env, capture_output=True, text=True)
        assert (result.returncode, result.stdout) == (3, printed)


def test_what_only_some_runs_need_is_not_loaded(machine):
    result = gputop(machine("h100"), "run", "--", "true", PYTHONPROFILEIMPORTTIME="1")
    loaded = set(re.findall(r"(?m)^import time:.*\| +(\w+)", result.stderr))
    assert loaded & {"pynvml", "psutil", "sqlite3", "plotext", "textual", "rich"} == {"pynvml"}


def test_a_signal_reaches_the_command_and_the_summary_follows(machine, start):
    process = start(machine("h100"), "--", "sh", "-c", "echo ready; exec cat")
    process.stdout.readline()
    process.send_signal(signal.SIGTERM)
    assert process.wait(PATIENCE_S) == 143
    assert "exit status 143" in process.stderr.read()


def test_the_command_keeps_the_terminal(machine, terminal):
    script = "import os, signal; print('got', input('ask '), os.isatty(1)); signal.pause()"
    screen = terminal(machine("h100"), "run", "--", sys.executable, "-c", script, size=(80, 40))
    screen.see("ask")
    screen.type("x\r")
    screen.see("got x True")
    screen.type("\x03")
    assert screen.finish() == 130
    screen.see("Peak memory")


def test_our_troubles_never_harm_the_command(machine, start, tmp_path):
    rig, folder = machine("h100"), tmp_path / "gone"
    folder.mkdir()
    files = "--output", folder / "run.json", "--record", folder / "run.db"
    process = start(rig, *files, "--", "sh", "-c", "echo ready; cat; exit 3")
    process.stdout.readline()
    rig.fault(0, code=GPU_IS_LOST)
    eventually(lambda: not subprocess.run(["rm", "-r", folder]).returncode)
    out, err = process.communicate("still here", PATIENCE_S)
    assert (process.returncode, out) == (3, "still here")
    for said in ("Peak memory", "the recording is incomplete", "cannot write"):
        assert said in err


def test_records_and_watches_only_the_gpus_asked_for(machine, run, tmp_path):
    rig = machine("h100", "h100", "h100")
    arguments = "--gpu", "1-2", "--record", tmp_path / "run.db", "--", *JOB, "--gpu", 1, "--work", 0.5
    result, summary = run(rig, *arguments, PYTHONIOENCODING="ascii")
    recorded = json.loads(gputop(None, "report", tmp_path / "run.db", "--json").stdout)
    for gpus in (summary["gpus"], recorded["gpus"]):
        assert [(gpu["index"], gpu["memory_peak_mib"]) for gpu in gpus] == [(1, 4000), (2, 0)]
    assert "Total energy" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        ([], 2, "say what to measure"),
        (["--", "no-such-program"], 127, "command not found"),
        (["--", os.devnull], 126, "executable"),
        (["--gpu", "5", "--", "echo", "ran"], 125, "no GPU 5"),
        (["--output", "/no/such/folder/o.json", "--", "echo", "ran"], 125, "cannot write"),
    ],
)
def test_refusals_come_first_and_keep_an_earlier_result(machine, tmp_path, arguments, status, said):
    (earlier := tmp_path / "run.json").write_text("earlier")
    result = gputop(machine("h100"), "run", "--output", earlier, *arguments)
    assert (result.returncode, result.stdout, earlier.read_text()) == (status, "", "earlier")
    assert said in result.stderr


def test_on_a_slow_driver_it_claims_no_rate_that_it_missed(machine, run):
    rig = machine("h100")
    rig.fault(0, "nvmlDeviceGetMemoryInfo", delay_ms=400)
    result, summary = run(rig, "--interval", 0.1, "--", "sleep", 1.5)
    (every,) = re.findall(r"Memory was read every ([\d.]+) (ms|s)", words(result.stderr))
    assert float(every[0]) / (1000 if every[1] == "ms" else 1) >= 0.14  # two threads may each be asking
    warnings = " ".join(summary["gpus"][0]["warnings"])
    assert "so its peak may be too low" in warnings and "though 0.1 s was asked for" in warnings
