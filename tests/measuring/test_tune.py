import json
import shlex
import shutil
import subprocess

import pytest

from gputop.analysis.search import Search, Trial
from gputop.output.tune import table_lines, verdict_lines
from tests import sudo
from tests.control.support import started
from tests.helpers import gputop
from tests.rig import ALL, GPUTOP, JOB

account, person = sudo.account, sudo.person
QUICK_JOB = [JOB[0], "-S", JOB[1], "--work", "0.4"]


def counted(folder, instead, job=QUICK_JOB):
    """A command that does its job, after a line of shell on each run whose number is in `instead`."""
    count = folder / "count"
    cases = "".join(f"{run}) {line};; " for run, line in instead.items())
    return "sh", "-c", f"echo >> {count}; case $(wc -l < {count}) in {cases}esac; exec {shlex.join(job)}"


def is_restored(rig, gpu=0, limit_w=700):
    return (rig.get(gpu, "lock_max"), rig.get(gpu, "limit_w")) == (0, limit_w)


def test_searches_the_clocks_and_recommends_one_that_it_ran(machine, tmp_path):
    rig = machine("h100", "h100")
    rig.set(1, idle_w=1, clock_bound=0.2)  # so that a slow start costs nothing, and the saving is plain
    command = "sh", "-c", f"echo sees $CUDA_VISIBLE_DEVICES; exec {shlex.join(QUICK_JOB)} --gpu 1"
    result = gputop(
        rig, "tune", "--gpu", 1, "--max-slowdown", 9000, "--output", tmp_path / "o", "--", *command
    )
    assert result.returncode == 0, result.stderr
    results = json.loads((tmp_path / "o").read_text())
    baseline, runs, best = results["baseline"], results["runs"], results["best"]
    assert baseline["clock_mhz"] is baseline["power_limit_w"] is best["power_limit_w"] is None
    assert results["energy_method"] == "counter"
    assert best == min(runs, key=lambda run: run["energy_j"])
    assert best["energy_j"] < 0.8 * baseline["energy_j"]
    locked = [write.low for write in rig.writes() if write.what == "lock" and write.gpu == 1]
    assert locked[1:] == [run["clock_mhz"] for run in runs]
    assert result.stdout.count(f"sees {results['gpus'][0]}\n") == len(runs) + 3 <= 11
    truths = [json.loads(line) for line in result.stdout.splitlines() if line.startswith("{")]
    del truths[3]  # the second baseline
    for run, truth in zip([baseline, *runs], truths[1:], strict=True):
        assert run["energy_j"] == pytest.approx(truth["energy_j"], rel=0.1)
    assert f"gputop lock --gpu 1 --clock {best['clock_mhz']} -- sh -c" in result.stdout
    assert "J┤" in result.stdout
    assert "run 1 of at most 11: warm-up" in result.stderr
    assert ("too short" in result.stdout) == (baseline["duration_s"] < 2)
    assert is_restored(rig, 1)


def test_a_failing_command_keeps_the_results_so_far(machine, tmp_path):
    rig = machine("h100")
    rig.set(0, limit_w=500)
    rig.process(0, rig.spawn("python other.py"), 500)
    flags = "--gpu", 0, "--knob", "power", "--repeat", 2, "--output", tmp_path / "o"
    result = gputop(rig, "tune", *flags, "--", *counted(tmp_path, {6: "exit 9"}), PYTHONIOENCODING="ascii")
    assert result.returncode == 1
    assert "failed with status 9" in result.stderr
    (run,) = json.loads((tmp_path / "o").read_text())["runs"]
    assert run["clock_mhz"] is None
    assert run["energy_j"] == pytest.approx(sum(run["energies_j"]) / 2)
    for said in (f"{run['power_limit_w']} W", "results so far", "GPU 0 is shared", "J+"):
        assert said in result.stdout
    assert max(write.low for write in rig.writes()) <= 500_000
    assert is_restored(rig, limit_w=500)


def test_limits_are_tried_though_no_sample_caught_the_power_of_the_work(machine, tmp_path):
    rig = machine("h100")
    rig.set(0, idle_w=400, false_w=150)  # less than the lowest limit; the energy counter knows better
    flags = "--gpu", 0, "--knob", "power", "--output", tmp_path / "o"
    gputop(rig, "tune", *flags, "--", *counted(tmp_path, {4: "exit 9"}))
    (run,) = json.loads((tmp_path / "o").read_text())["runs"]
    assert run["power_limit_w"] > 300


def test_ctrl_c_restores_and_keeps_the_results_so_far_without_a_slow_baseline(machine, terminal, tmp_path):
    rig = machine("h100")
    rig.set(0, idle_w=1)
    slow, waiting = f"{shlex.join(QUICK_JOB)} --work 1", "trap 'exit 0' INT; echo waiting; read line"
    command = counted(tmp_path, {2: slow, 5: waiting})
    screen = terminal(rig, "tune", "--gpu", 0, "--output", tmp_path / "o", "--", *command, size=(120, 60))
    screen.see("(?m)^waiting", seconds=120)
    assert not is_restored(rig)
    screen.type("\x03")
    assert screen.finish() == 130
    screen.see("results so far")
    results = json.loads((tmp_path / "o").read_text())
    assert len(results["runs"]) == 1
    assert results["baseline"]["energy_j"] < 1.2 * 600  # the slow one did 1.4 s of work at 600 W
    assert [write.what for write in rig.writes()].count("unlock") == 3  # the second baseline's too
    assert is_restored(rig)


def test_each_run_gets_the_input_file_and_must_use_the_gpu(machine, tmp_path):
    (tmp_path / "input").write_text("words\n")
    command = ["sh", "-c", 'cat; exec "$@"', "sh", *counted(tmp_path, {2: "exit 0"})]
    with (tmp_path / "input").open() as file:
        options = {"stdin": file, "env": machine("h100").env, "capture_output": True, "text": True}
        result = subprocess.run([GPUTOP, "tune", "--gpu", "0", "--", *command], **options)
    assert (result.returncode, result.stdout.count("words")) == (1, 2)
    assert "(baseline) did not use GPU 0" in result.stderr


@pytest.mark.system
@pytest.mark.parametrize("flags", [["--sudo"], []], ids=["asked_for", "offered"])
def test_with_sudo_the_password_is_asked_once_and_the_command_is_not_root(machine, person, flags):
    rig = machine("h100")
    user = person(rig)
    user.allow(password=True)
    job = [user.python, shutil.copy(JOB[1], user.home), "--work", "0.4"]
    command = counted(rig.folder / "counts", {5: "echo I am $(id -un); exit 9"}, job)
    (rig.folder / "counts").mkdir()
    shutil.chown(rig.folder / "counts", user.name)
    screen = user.terminal("tune", "--gpu", 0, *flags, "--", *command, size=(120, 60))
    if not flags:
        screen.see(r"through sudo\? \[y/N\]")
        screen.type("y\r")
    screen.see("password for")
    screen.type(user.password + "\r")
    screen.see(f"\nI am {user.name}", seconds=120)
    assert screen.finish() == 1
    assert "results so far" in screen.screen()
    assert [write.what for write in rig.writes()] == ["lock", "unlock"] * 3
    assert is_restored(rig)


def test_stops_if_the_command_never_uses_the_gpu(machine):
    rig = machine("h100")
    result = gputop(rig, "tune", "--gpu", 0, "--", "echo", "ran")
    assert (result.returncode, result.stdout) == (1, "ran\n")
    assert "never used GPU 0" in result.stderr
    assert is_restored(rig)


@pytest.mark.parametrize(
    ("card", "flags", "status", "said"),
    [
        ("h100", ["--gpu", 0], 1, "permission"),
        ("gtx1080", ["--gpu", 0], 1, "Try --knob power"),
        ("h100", ["--gpu", 0, "--max-slowdown", "nan"], 2, "not a percentage"),
    ],
)
def test_refusals_come_before_the_first_run(machine, card, flags, status, said):
    rig = machine(card)
    rig.set(ALL, may_write=-1)
    result = gputop(rig, "tune", *flags, "--", "echo", "ran")
    assert (result.returncode, result.stdout) == (status, "")
    assert said in result.stderr


def test_a_kept_lock_is_no_baseline(machine):
    rig = machine("h100")
    gputop(rig, "lock", "--gpu", 0, "--clock", 1410, "--keep")
    result = gputop(rig, "tune", "--gpu", 0, "--", "echo", "ran")
    assert (result.returncode, result.stdout, rig.get(0, "lock_max")) == (1, "", 1410)
    assert "gputop unlock" in result.stderr


def test_shows_the_spread_and_says_when_the_saving_is_within_it():
    search = Search(Trial(None, (1, 1.02), (98, 102)), 0.05, (Trial(900, (1, 1.04), (93, 99)),))
    assert "96 J (93-99)" in table_lines(search, str)[2]
    assert "within the noise" in "".join(verdict_lines(search, str, str))


def test_recommends_nothing_when_every_setting_is_too_slow():
    search = Search(Trial(None, (1,), (100,)), 0.05, (Trial(900, (2,), (50,)),))
    assert table_lines(search, str)[2].endswith("too slow")
    assert "".join(verdict_lines(search, str, str)).endswith("Leave the GPU as it is.")


def test_a_run_whose_setting_was_cleared_does_not_count(machine, tmp_path):
    rig = machine("h100")
    command = counted(tmp_path, {3: "echo limited; read line"})
    with started(rig, GPUTOP, "tune", "--gpu", 0, "--knob", "power", "--", *command) as tune:
        assert "limited\n" in tune.stdout
        rig.set(0, limit_w=700)
        output, errors = tune.communicate("\n")
    assert tune.returncode == 1 and "GPU 0 is no longer held" in errors
    assert "gputop lock" not in output
