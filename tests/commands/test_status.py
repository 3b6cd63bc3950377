import json
import os
import re
import signal
import subprocess

import pytest

from gputop.commands import main
from gputop.model import Gpu, Snapshot
from tests.helpers import PATIENCE_S, gputop, python
from tests.rig import GPUTOP
from tests.rig.machine import GPU_IS_LOST, NOT_SUPPORTED, UNKNOWN

MIXED = ["busy", "busy", "stalled", "busy", "light", "parked", "hot", "free"]


def gpus(rig, *flags):
    result = gputop(rig, "status", "--json", *flags)
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)["gpus"]


@pytest.fixture
def watch(cleanup):
    def start(rig, *flags):
        command = [GPUTOP, "status", "--json", "--watch", *flags]
        child = subprocess.Popen(command, env=rig.env, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        cleanup.enter_context(child)
        cleanup.callback(child.kill)
        return child

    return start


@pytest.mark.parametrize("flags", [(), ("--no-gpm",)])
def test_the_mixed_scene_from_a_short_sample(machine, flags):
    found = gpus(machine("mixed"), *flags)
    assert [gpu["state"] for gpu in found] == MIXED
    assert all("short sample" in gpu["reason"] for gpu in found)
    assert found[0]["sm_activity"] == (None if flags else 86)


def test_text_has_a_line_a_gpu_and_explains_problems(machine):
    rig = machine("mixed")
    rig.fault(3, code=GPU_IS_LOST)
    header, *lines = gputop(rig, "status").stdout.splitlines()
    assert re.fullmatch(rf"{os.uname().nodename} .* driver 580\.159\.04  CUDA 13\.0", header)
    assert re.fullmatch(r"\[0\]  H100 80GB HBM3  busy .*/700 W  71200/81559 MiB  \S+\(71200M\)", lines[0])
    assert re.fullmatch(r"\[3\][ –]+lost[ –SM]+", lines[3])
    assert lines[8].startswith("GPU 2 stalled: ")
    assert lines[9] == "GPU 3 lost: it has fallen off the bus"


@pytest.mark.parametrize(
    ("scene", "states", "text"),
    [
        ("unified", ["busy"], "MiB shared"),
        ("wsl", ["busy"], "(-)"),
        ("mig", ["busy", "free"], "(3900M)"),
        ("container", ["busy", "busy"], "-(61000M)"),
    ],
)
def test_other_scenes_on_an_ascii_stdout(machine, scene, states, text):
    output = gputop(machine(scene), "status", PYTHONIOENCODING="ascii").stdout
    assert re.findall(r"^\[\d\]  .*?  (\w+) ", output, re.MULTILINE) == states
    assert text in output


def test_colour_only_on_a_terminal_that_wants_it():
    script = """
        import sys
        from gputop.commands import main
        sys.stdout.isatty = lambda: True
        main(["status", "--demo"])
    """
    assert "\x1b[1;31mstalled" in python(None, script, TERM="xterm", NO_COLOR="").stdout
    assert "\x1b" not in python(None, script, TERM="xterm", NO_COLOR="1").stdout


def test_a_lock_is_shown(machine):
    rig = machine("node")
    assert gputop(rig, "lock", "--gpu", "1", "--clock", "1410", "--keep").returncode == 0
    assert re.search(r"^GPU 1 lock: 1410 MHz, kept by \S+$", gputop(rig, "status").stdout, re.MULTILINE)


def test_user_hides_processes_but_not_what_they_do():
    found = gpus(None, "--demo", "--user", "ml", "--gpu", "0,5")
    assert [(gpu["state"], len(gpu["processes"])) for gpu in found] == [("busy", 3), ("parked", 0)]


@pytest.mark.parametrize(("selection", "status"), [("0,1,3-5,7", 0), ("0,6", 1)])
def test_check_takes_one_look_when_nothing_is_suspect(machine, selection, status):
    result = gputop(machine("mixed"), "status", "--check", "--json", "--gpu", selection)
    assert result.returncode == status
    assert all("short sample" in gpu["reason"] for gpu in json.loads(result.stdout)["gpus"])


def test_check_over_ssh_fails_a_down_host_and_an_empty_choice(tmp_path):
    ssh = tmp_path / "ssh"
    ssh.write_text(
        f'#!/bin/sh\ncase "$*" in *" up "*) exec {GPUTOP} status --json --watch --demo;; esac\nexit 255\n'
    )
    ssh.chmod(0o755)

    def check(hosts, selection):
        flags = ("--check", "--ssh", hosts, "--gpu", selection)
        return gputop(None, "status", *flags, PATH=f"{tmp_path}:{os.environ['PATH']}").returncode

    assert [check("up", "0"), check("up,off", "0"), check("up", "9")] == [0, 1, 2]


def test_check_passes_a_pause(machine):
    """The job resumes once the check has had its first look."""
    rig = machine("h100")
    rig.load(0, "hung")
    script = """
        import ctypes, os, sys
        from gputop.analysis.analyser import Analyser
        from gputop.commands import main

        def resume_after(self, snapshot, add=Analyser.add):
            judged = add(self, snapshot)
            print(judged.gpus[0].state, file=sys.stderr)
            ctypes.CDLL("libnvidia-ml.so.1").rig_set(0, b"mem_util", ctypes.c_double(50))
            return judged

        Analyser.add = resume_after
        sys.exit(main(["status", "--check", "--no-gpm", "--interval", "0.1"]))
    """
    result = python(rig, script)
    assert (result.returncode, result.stderr.split()) == (0, ["stalled", "busy"])


def test_a_hung_gpu_costs_one_line(machine):
    rig = machine("h100", "h100")
    rig.fault(0, delay_ms=3_600_000)
    result = gputop(rig, "status", "--check", "--json")
    hung, other = json.loads(result.stdout)["gpus"]
    assert (result.returncode, hung["state"], hung["power_w"]) == (1, "lost", None)
    assert (other["state"], other["memory_total_mib"]) == ("free", 81559)


def test_watch_tells_of_an_xid_a_death_and_a_hang_and_check_waits_to_be_sure(machine, watch):
    """One test, since each has to sit through the hang."""
    rig = machine("h100", "a100")
    pid = rig.spawn("python train.py")
    rig.process(0, pid, 5200)
    rig.load(1, "train")
    child = watch(rig)
    assert json.loads(child.stdout.readline())["events"] == []
    rig.xid(0, 119)
    rig.process(0, pid, 0, kinds=0)
    rig.load(1, "hung")
    check = gputop(rig, "status", "--check", "--gpu", "1")
    assert check.returncode == 1
    assert re.search(r"GPU 1 stalled ≥\d\ds: a hang .* no memory traffic", check.stdout)
    texts = ""
    for line in child.stdout:
        snapshot = json.loads(line)
        texts += "".join(event["text"] + "\n" for event in snapshot["events"])
        if snapshot["gpus"][1]["state"] == "stalled":
            break
    assert [gpu["state"] for gpu in snapshot["gpus"]] == ["fault", "stalled"]
    assert "Xid 119: GSP firmware timeout. Reset the GPU (stop all monitors first, gputop too)\n" in texts
    assert "ended, peak 5,200 MiB: python train.py\n" in texts


def test_watch_flushes_and_ends_quietly_with_its_reader(machine, watch):
    child = watch(machine("h100"), "--interval", "1h")
    assert json.loads(child.stdout.readline())["version"] == 1
    child.stdout.close()
    assert (child.wait(PATIENCE_S), child.stderr.read()) == (141, b"")


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ((), 3, "--demo"),
        (("--watch", "--check"), 2, "Choose one"),
        (("--demo", "--ssh", "a"), 2, "--demo and --ssh"),
        (("--remote-command", "x"), 2, "only for --ssh"),
    ],
)
def test_errors(flags, status, message):
    result = gputop(None, "status", *flags)
    assert (result.returncode, result.stdout) == (status, "")
    assert message in result.stderr


def test_it_does_not_load_the_dashboard(machine):
    imports = gputop(machine("h100"), "status", PYTHONPROFILEIMPORTTIME="1").stderr
    assert "gputop.sources.local" in imports
    assert not re.search(r"textual|plotext|rich|sqlite", imports)


def test_a_gpus_line_fits_an_ordinary_terminal(machine, terminal):
    screen = terminal(machine("mixed"), "status")
    assert screen.finish() == 0
    assert re.search(r"\[0\]  H100  busy .* \w+\(71200M\)\n", screen.screen())


@pytest.mark.parametrize(("readings_at", "status"), [(3, 0), (99, 1)])
def test_check_waits_for_readings_and_fails_without_them(monkeypatch, capsys, readings_at, status):
    idle = dict(utilization=0, memory_used_mib=0)
    samples = (
        Snapshot("a", 1e9 + now, now, 1, gpus=(Gpu(0, **(idle if now >= readings_at else {})),))
        for now in range(100)
    )
    monkeypatch.setattr("gputop.commands.status.warmed_up", lambda _: samples)
    assert main(["status", "--check", "--demo"]) == status
    assert ("GPU 0 of a gave no readings" in capsys.readouterr().err) == bool(status)


@pytest.mark.parametrize(
    ("card", "load", "calls", "code", "status"),
    [
        ("h100", "hung", "nvmlDeviceGetUtilizationRates", UNKNOWN, 1),
        ("a100", "hung", "nvmlDeviceGetPowerUsage", UNKNOWN, 1),
        ("h100", "train", "nvmlDeviceGetUtilizationRates", UNKNOWN, 0),  # its power shows work
        ("a100", "train", "nvmlDeviceGetPowerUsage", UNKNOWN, 0),  # and here its memory traffic does
        ("a100", "hung", "nvmlDeviceGetUtilizationRates", NOT_SUPPORTED, 0),  # as on many vGPUs
    ],
)
def test_check_fails_where_a_failing_call_may_hide_a_hang(machine, card, load, calls, code, status):
    rig = machine(card)
    rig.load(0, load)
    rig.process(0, rig.spawn("job"), 5000)
    rig.fault(0, calls, code)
    script = "import sys, gputop.commands as c, gputop.commands.status as s; s._FIRST_READINGS_S = 0.3"
    result = python(rig, f"{script}; sys.exit(c.main(['status', '--check', '--interval', '0.2']))")
    assert (result.returncode, "tell work from a hang" in result.stderr) == (status, bool(status))


def test_a_repeated_list_adds_up_and_replaces_the_default(monkeypatch, capsys):
    monkeypatch.setenv("GPUTOP_OPTIONS", "--demo --gpu 0 --gpu 1")
    for flags, shown in (("", "01"), ("--gpu 3", "3"), ("--gpu 0 --gpu 4-5", "045")):
        assert main(flags.split()) == 0
        assert re.findall(r"(?m)^\[(\d)\]", capsys.readouterr().out) == list(shown)


def test_ssh_given_twice_means_both(tmp_path):
    (tmp_path / "ssh").symlink_to("/bin/false")
    flags = "--json", "--ssh", "a[1,2]", "--ssh", "b"
    lines = gputop(None, "status", *flags, PATH=f"{tmp_path}:{os.environ['PATH']}").stdout.splitlines()
    assert [json.loads(line)["host"] for line in lines] == ["a1", "a2", "b"]


@pytest.mark.parametrize(
    ("command", "status"),
    [
        ("status --watch", -signal.SIGTERM),
        ("pick --wait", -signal.SIGTERM),
        ("serve --listen 127.0.0.1:0", 0),
    ],
)
def test_term_shuts_the_driver_down(machine, command, status):
    rig = machine("h100")
    rig.load(0, "train")
    script = f"""
        import os, signal, sys, time, pynvml
        from gputop.analysis.analyser import Analyser
        from gputop.commands import main

        pynvml.nvmlShutdown = lambda: (time.sleep(0.05), os.write(1, b"shut down"))
        Analyser.add = lambda *_: signal.raise_signal(signal.SIGTERM)
        sys.exit(main({command.split()}))
    """
    result = python(rig, script)
    assert (result.returncode, result.stdout, result.stderr) == (status, "shut down", "")
