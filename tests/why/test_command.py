"""`gputop why` and `run --stall-timeout` on real processes, with the real py-spy."""

import json
import os
import signal
import subprocess
import sys
import threading
import time

import psutil
import pytest

from gputop.commands import main
from gputop.jobs import inspection, py_spy
from gputop.jobs.inspection import Inspection
from gputop.jobs.keeper import AncestorPySpy
from gputop.jobs.launch import NotFoundError, RunningCommand
from gputop.jobs.py_spy import PySpy, RawFrame, SpyResult
from gputop.model import Gpu, Process
from gputop.output.account import account_text
from tests.helpers import PATIENCE_S, eventually, gputop
from tests.real_jobs import start
from tests.rig import GPUTOP
from tests.why.support import HANG, hang_on, launch, needs_permission, rank_pids, why, write_job


def look(pid, gpus=()):
    return Inspection(pid, gpus, PySpy()).result()


@needs_permission
def test_with_no_argument_it_explains_my_stalled_job_and_leaves_it_untouched(machine, cleanup, tmp_path):
    rig, pids = machine(*["h100"] * 4), launch(cleanup, tmp_path)
    hang_on(rig, pids)
    rig.load(3, "train")
    rig.process(3, rig.spawn("python fine.py"), 9000, sm=96)
    eventually(lambda: all(psutil.Process(pid).status() == "sleeping" for pid in pids))
    switches = [psutil.Process(pid).num_ctx_switches() for pid in pids]
    job = why(rig=rig)
    assert (job["verdict"], job["odd_ranks"], job["label"]) == ("ranks_differ", [1], "torchrun train.py")
    assert [stack["pids"] for stack in job["stacks"]] == [[pids[1]], [pids[0], pids[2]]]
    frame = job["stacks"][0]["frames"][0]
    assert (frame["function"], frame["file"], frame["line"]) == ("save_checkpoint", "train.py", 5)
    assert frame["source"] == "password = ***; time.sleep(600)"
    assert "s3cr3t" not in json.dumps(job)
    # A pause or a signal would have woken them.
    assert [psutil.Process(pid).num_ctx_switches() for pid in pids] == switches
    assert job["job_key"] == json.loads(gputop(rig, "ps", "--json").stdout)["processes"][0]["job_key"]


@needs_permission
def test_a_first_rank_that_has_ended_is_gone_and_the_others_are_read(machine, cleanup, tmp_path):
    rig, pids = machine(*["h100"] * 3), launch(cleanup, tmp_path, HANG.replace('== "1"', '== "0"'))
    for gpu, pid in enumerate(pids):
        rig.load(gpu, "hung" if gpu else "idle")
        rig.process(gpu, pid, 60_000, sm=100 if gpu else 0)
    os.kill(pids[0], signal.SIGKILL)
    eventually(lambda: not psutil.pid_exists(pids[0]))
    job = why(pids[1], rig=rig)
    assert job["text"] == "2 of 3 ranks wait in all_reduce (train.py:8); rank 0 is gone"


def test_with_nothing_to_explain_it_says_so(machine):
    rig = machine("h100")
    assert "None of your jobs is stalled or light" in gputop(rig, "why").stdout
    assert json.loads(gputop(rig, "why", "--json").stdout) == {"version": 1, "jobs": []}


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ([], 3, "give its PID"),
        (["train.py"], 2, "is not a PID"),
        (["0"], 2, "is not a PID"),
        (["4194303"], 1, "no process has the PID 4194303"),
        (["1", "--gpu", "0"], 2, "Give one or the other"),
        (["--ssh", "node1"], 2, "ssh -t HOST gputop why"),
        (["--vendor", "nvidia"], 3, "give its PID"),
    ],
)
def test_what_cannot_be_explained_gets_the_next_step(arguments, status, words):
    done = gputop(None, "why", *arguments)
    assert (done.returncode, done.stdout) == (status, "")
    assert words in done.stderr


@needs_permission
def test_text_from_the_job_stays_text_and_an_edited_file_is_not_quoted(cleanup, tmp_path):
    script = HANG.replace("signal.pause()", "signal.pause()  # \x1b]0;title\x07") + "\n"
    script = script.replace(
        "in_a_variable =", "all_reduce.__code__ = all_reduce.__code__.replace(co_name='a\\x1b[2J'); x ="
    )
    (pid,) = launch(cleanup, tmp_path, script, ranks=1)
    text = account_text(look(pid), 100)
    assert "signal.pause()  # ?]0;title?" in text
    assert "\x1b" not in text
    os.utime(tmp_path / "train.py", (time.time() + 5,) * 2)
    text = account_text(look(pid), 100)
    assert "train.py:8" in text
    assert "signal.pause()" not in text


def test_without_py_spy_the_readings_still_name_the_rank(cleanup, tmp_path, monkeypatch):
    monkeypatch.setattr(py_spy, "find_py_spy", lambda: None)
    pids = launch(cleanup, tmp_path)
    states = ("stalled", "parked", "stalled")
    gpus = [Gpu(n, state=states[n], processes=(Process(pid),)) for n, pid in enumerate(pids)]
    account = look(pids[0], gpus)
    assert account.diagnosis.text == "2 of 3 ranks wait; rank 1 is idle"
    assert " 'py-spy>=" in account.observation.obstacle.text


def test_a_program_that_is_not_python_gets_its_readings_and_a_remedy(cleanup):
    job = why(start(cleanup, ["sleep", "600"]).pid)
    assert (job["verdict"], job["stacks"]) == ("idle", [])
    assert "is not a Python program" in job["problem"]


def test_a_process_that_ends_meanwhile(cleanup, monkeypatch):
    process, record = start(cleanup, [sys.executable, "-Sc", "import signal; signal.pause()"]), PySpy.record
    monkeypatch.setattr(PySpy, "record", lambda *args: process.kill() or (process.wait() and record(*args)))
    account = look(process.pid)
    assert (account.diagnosis.text, account.groups) == (f"PID {process.pid} is gone", ())
    assert "ended meanwhile" in account.observation.obstacle.text


@pytest.mark.parametrize(("sleep_s", "verdict"), [(0.01, "working"), (600, "waiting")])
def test_a_first_look_that_finds_one_line_is_believed_only_of_a_blocked_thread(
    cleanup, monkeypatch, sleep_s, verdict
):
    script = f"import time; print(flush=True)\nwhile True: time.sleep({sleep_s})"
    process = start(cleanup, [sys.executable, "-Sc", script], stdout=subprocess.PIPE)
    cleanup.enter_context(process.stdout).readline()
    eventually(lambda: psutil.Process(process.pid).status() == "sleeping")
    usual, rare = ((RawFrame("train", "/work/train.py", line),) for line in (1, 2))
    looks = [[usual] * 25, [usual] * 380 + [rare] * 20]
    monkeypatch.setattr(PySpy, "record", lambda *_: SpyResult({process.pid: looks.pop(0)}))
    assert look(process.pid).diagnosis.verdict == verdict


def test_a_py_spy_that_hangs_is_ended_at_the_deadline(cleanup, tmp_path, monkeypatch):
    (tmp_path / "py-spy").write_text(f"#!/bin/sh\necho $$ > {tmp_path}/pid; exec sleep 600")
    (tmp_path / "py-spy").chmod(0o755)
    monkeypatch.setattr(py_spy, "find_py_spy", lambda: str(tmp_path / "py-spy"))
    monkeypatch.setattr(py_spy, "SPARE_S", 0)
    account = look(launch(cleanup, tmp_path, ranks=1)[0])
    assert "no answer in time" in account.observation.obstacle.text
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))


def test_a_look_that_hangs_in_the_kernel_gives_the_readings(cleanup, monkeypatch):
    released = threading.Event()
    cleanup.callback(released.set)
    monkeypatch.setattr(inspection, "job_members", lambda *_: released.wait() and [])
    monkeypatch.setattr(inspection, "_SPARE_S", -0.9)
    account = look(77, [Gpu(0, state="stalled", processes=(Process(77),))])
    assert account.diagnosis.verdict == "waiting"
    assert "took too long" in account.observation.obstacle.text


def test_a_pid_that_was_given_to_another_process_is_not_read():
    listed = Process(os.getppid(), start_time=1.0)
    account = look(listed.pid, [Gpu(0, state="stalled", processes=(listed,))])
    assert (account.groups, "has ended" in account.observation.obstacle.text) == ((), True)


def test_the_demo_has_a_story(capsys):
    assert main(["why", "--demo", "--user", "nlp"]) == 0
    said = capsys.readouterr().out
    assert "(PID 23147, 3 ranks)\n2 of 3 ranks wait in train" in said
    assert "Rank 2 differs: it is in put, called at checkpoint.py:58." in said
    assert "majority" not in said


def test_others_jobs_in_trouble_are_listed_and_not_looked_into(capsys):
    assert main(["why", "--demo"]) == 0
    said = capsys.readouterr().out
    assert "nlp  accelerate finetune.py: 2 of 3 ranks wait; rank 2 is idle" in said
    assert "checkpoint.py" not in said


def test_run_says_why_before_it_ends_the_job_and_records_no_stack(machine, cleanup, tmp_path):
    rig, output, recording = machine(*["h100"] * 3), tmp_path / "run.json", tmp_path / "run.db"
    for gpu in (0, 2):
        rig.load(gpu, "hung")
    flags = "--stall-timeout", 1, "--output", output, "--record", recording
    pipes = dict(stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=rig.env)
    run = start(cleanup, [GPUTOP, "run", *flags, "--", *write_job(tmp_path)], **pipes)
    hang_on(rig, rank_pids(run.stdout))
    said = run.communicate(timeout=3 * PATIENCE_S)[1]
    assert run.returncode == 124
    assert said.index("differs: it is in save_checkpoint (train.py:5)") < said.index("exit status 124")
    assert json.loads(output.read_text())["why"]["odd_ranks"] == [1]
    assert not any(b"save_checkpoint" in file.read_bytes() for file in tmp_path.glob("run.db*"))


# ---- The keeper, which `run` uses where only an ancestor may read a process ----


def test_py_spy_reads_the_ranks_as_their_ancestor(tmp_path, capfd, cleanup, monkeypatch):
    spy = AncestorPySpy()
    command = RunningCommand(write_job(tmp_path), spawn=spy.spawn)
    launcher = psutil.Process(command.pid)
    cleanup.callback(lambda: [one.kill() for one in (*launcher.children(), launcher)])
    keeper, printed, names = launcher.parent(), [], set()
    eventually(lambda: printed.extend(capfd.readouterr().out.splitlines()) or len(printed) == 3)
    account = Inspection(command.pid, (), spy, briefly=True).result(lambda _: names.add(name_of(keeper)))
    command.wait()
    assert account.diagnosis.odd_ranks == [1]
    assert "py-spy" in names


def name_of(process):
    return process.name() if process.is_running() else None


@pytest.mark.parametrize(("script", "status"), [("exit 7", 7), ("kill -SEGV $$", 139)])
def test_a_kept_command_has_its_own_status(script, status):
    assert RunningCommand(["sh", "-c", script], spawn=AncestorPySpy().spawn).wait() == status


def test_signals_are_for_the_kept_command_and_not_for_the_keeper():
    command = RunningCommand(["sleep", "600"], spawn=AncestorPySpy().spawn)
    psutil.Process(command.pid).parent().send_signal(signal.SIGINT)  # as Ctrl-C does, to the whole group
    command.signal(signal.SIGTERM)
    assert command.wait(PATIENCE_S) == 128 + signal.SIGTERM


def test_a_kept_command_that_cannot_start_fails_as_any_does():
    with pytest.raises(NotFoundError, match="command not found"):
        RunningCommand(["no-such-program"], spawn=AncestorPySpy().spawn)
