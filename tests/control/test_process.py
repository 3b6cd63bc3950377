"""The controller process, spoken to directly."""

import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pynvml
import pytest

import gputop
from gputop.control.client.connection import command_line
from tests.control.support import FOREVER_MS, Wire, apply, folder, locks, started, state, tell, uuid, wire
from tests.helpers import eventually
from tests.rig.machine import ALL, UNKNOWN

IDLE = (0, 0, 0, 700)


def test_bad_lines_are_refused_and_change_nothing(machine):
    rig = machine("h100")
    lines = ["", "{", "[]", "\0", "[" * 50_000, "x" * 3_000_000, '{"op": "apply"}', '{"op": ["apply"]}']
    requests = [
        *(apply(0, clock=clock) for clock in (-1, -255, 2**32 + 300, True, 1410.5, "1410", [1410], 5000)),
        *(apply(0, power_limit_w=watts) for watts in (0, float("nan"), float("inf"), 701, "300")),
        apply(0),
        apply(0, clock_min_mhz=900),
        apply(0, clock_min_mhz=1410, clock_max_mhz=900),
        apply(0, clock=1410, power_limit_w=-1),
        apply(0, 9, clock=1410),
        apply(0, clock=1410) | {"gpus": ["GPU-../../etc/passwd"]},
        {"op": "hello", "pid": -1},
        {"op": "hello", "pid": 1},  # a second owner
    ]
    with wire(rig) as controller:
        assert "result" in controller.ask({"op": "hello", "pid": os.getpid()})
        for line in lines:
            tell(controller.process, line)
            assert controller.reply()["cause"] == "value"
        for request in requests:
            assert controller.ask(request)["cause"] == "value", request
        assert (rig.writes(), locks(rig)) == ([], {})
        assert controller.ask(apply(0, clock=1400))["result"][uuid(0)]["clock_max_mhz"] == 1395
        assert controller.finish() == 0
    assert [write.what for write in rig.writes()] == ["lock", "unlock"]


def test_of_waiting_requests_the_newest_good_one_is_applied_and_all_are_answered(machine):
    rig = machine("h100")
    with wire(rig) as controller:
        rig.fault(0, "nvmlDeviceSet", delay_ms=FOREVER_MS)
        burst = [
            r for n in range(100) for r in (apply(0, clock=345 + 15 * n), apply(0, power_limit_w=300 + n))
        ]
        *sent, marker = controller.send(*burst, apply(0, clock=9999), {"op": "no such op"})
        replies = {}
        while marker not in replies:
            reply = controller.reply()
            replies[reply["id"]] = reply
        rig.heal()
        while len(replies) <= len(sent):
            reply = controller.reply()
            replies[reply["id"]] = reply
        assert [n for n in sent if "refusal" in replies[n]] == sent[-1:]
        assert state(rig) == (1830, 1830, 0, 399)
        assert len(rig.writes()) <= 3


def test_a_lock_shows_only_once_the_driver_has_accepted_it_but_is_journalled_before(machine):
    rig = machine("h100")
    with wire(rig) as controller:
        rig.fault(0, "nvmlDeviceSet", delay_ms=FOREVER_MS)
        controller.send(apply(0, clock=1410))
        eventually((folder(rig) / f"{uuid(0)}.json").exists)
        assert locks(rig) == {}
    assert locks(rig)[uuid(0)].clock_max_mhz == 1410


def test_a_failure_on_one_gpu_returns_all_to_how_they_stood(machine):
    rig = machine("h100", "h100")
    with wire(rig) as controller:
        controller.ask(apply(0, clock=900))
        rig.fault(1, "nvmlDeviceSetPower", UNKNOWN)
        assert "power limit of GPU 1" in controller.ask(apply(0, 1, clock=1410, power_limit_w=300))["refusal"]
        assert (state(rig, 0), state(rig, 1)) == ((900, 900, 0, 700), IDLE)
        assert {name: lock.clock_max_mhz for name, lock in locks(rig).items()} == {uuid(0): 900}


def test_a_hung_gpu_holds_up_no_other(machine):
    rig = machine("h100", "h100")
    with wire(rig) as controller:
        rig.fault(0, delay_ms=FOREVER_MS)
        _, healthy = controller.send(apply(0, clock=900), apply(1, clock=900))
        assert (controller.reply()["id"], state(rig, 1)[0]) == (healthy, 900)


def test_the_terminals_signals_change_nothing_and_hangup_restores(machine):
    rig = machine("h100")
    with wire(rig) as controller:
        controller.ask(apply(0, clock=900))
        for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP):
            controller.process.send_signal(number)
        assert controller.ask(apply(0, power_limit_w=300))["result"][uuid(0)]["clock_max_mhz"] == 900
        controller.process.send_signal(signal.SIGHUP)
        assert (controller.process.wait(), state(rig)) == (0, IDLE)


def test_it_watches_its_owner_where_there_is_no_pidfd(machine):
    rig = machine("h100")
    without = f"import os, runpy; del os.pidfd_open; runpy.run_path({command_line()[-1]!r}, None, '__main__')"
    with started(rig, sys.executable, "-c", without) as process, started(rig, "cat") as owner:
        controller = Wire(process)
        controller.ask({"op": "hello", "pid": owner.pid})
        assert "result" in controller.ask(apply(0, clock=900))
        owner.kill()
        assert (process.wait(), state(rig)) == (0, IDLE)


@pytest.mark.parametrize(("meanwhile", "after"), [(350, 350), (700, 500)])
def test_an_administrators_later_limit_stays_but_a_reset_to_the_default_does_not(machine, meanwhile, after):
    rig = machine("h100")
    rig.set(0, limit_w=500)
    with wire(rig) as controller:
        controller.ask(apply(0, power_limit_w=300))
        rig.set(0, limit_w=meanwhile)
        said = controller.ask({"op": "end"})["result"]
    assert (state(rig)[-1], bool(said), locks(rig)) == (after, after == meanwhile, {})


def test_a_refusal_by_the_driver_leaves_no_trace(machine):
    rig = machine("h100")
    rig.set(ALL, may_write=-1)
    with wire(rig) as controller:
        reply = controller.ask(apply(0, clock=900))
        assert "CAP_SYS_ADMIN" in reply["refusal"] if os.geteuid() == 0 else reply["cause"] == "permission"
        assert list(folder(rig).iterdir()) == []


def test_it_writes_through_no_link_and_for_everyone_to_read(machine, tmp_path):
    rig = machine("h100", "h100")
    folder(rig).mkdir()
    (victim := tmp_path / "victim").write_text("precious")
    (folder(rig) / f"{uuid(0)}.new").symlink_to(victim)
    (folder(rig) / f"{uuid(1)}.lock").symlink_to(tmp_path / "created")
    with wire(rig, umask=0o077) as controller:
        assert "result" in controller.ask(apply(0, clock=900))
        assert "GPUTOP_RUNTIME_DIR" in controller.ask(apply(1, clock=900))["refusal"]
        modes = {path.suffix: path.stat().st_mode & 0o777 for path in folder(rig).glob(uuid(0) + "*")}
    assert modes == {".json": 0o644, ".lock": 0o600}
    assert (victim.read_text(), (tmp_path / "created").exists()) == ("precious", False)


@pytest.mark.parametrize("binding", ["beside gputop", "in the user's site", "on PYTHONPATH"])
def test_it_finds_its_modules_with_nothing_else_installed_and_none_in_the_current_folder(
    machine, tmp_path, binding
):
    rig = machine("h100")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    shutil.copytree(Path(gputop.__file__).parent, tmp_path / "site/gputop")
    place = {
        "beside gputop": tmp_path / "site",
        "in the user's site": tmp_path / "user/lib/python{}.{}/site-packages".format(*sys.version_info),
        "on PYTHONPATH": tmp_path / "modules",
    }[binding]
    place.mkdir(parents=True, exist_ok=True)
    shutil.copy(pynvml.__file__, place)
    for name in ("json", "pynvml", "gputop"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('the current folder was imported')")
    env = {name: value for name, value in rig.env.items() if name != "SUDO_UID"}
    env |= {"PYTHONUSERBASE": str(tmp_path / "user"), "PYTHONPATH": f".:{tmp_path / 'modules'}"}
    command = (tmp_path / "bare/bin/python", "-I", "-B", tmp_path / "site/gputop/control/process.py")
    with started(rig, *command, cwd=tmp_path, env=env) as process:
        assert "result" in Wire(process).ask(apply(0, clock=900))


def test_it_loads_only_what_the_import_contract_lists(machine, tmp_path):
    def loaded(log):
        return set(re.findall(r"^import '([\w.]+)'", log, re.MULTILINE))

    python, *arguments = command_line()
    at_start = subprocess.run([python, "-Iv", "-c", ""], capture_output=True, text=True).stderr
    with (
        (tmp_path / "log").open("w") as log,
        started(machine("h100"), python, "-v", *arguments, stderr=log) as process,
    ):
        assert "result" in Wire(process).ask(apply(0, clock=900, power_limit_w=300))
        assert Wire(process).finish() == 0
    added = loaded((tmp_path / "log").read_text()) - loaded(at_start)
    ours = {name for name in added if name.partition(".")[0] not in sys.stdlib_module_names}
    contracts = (Path(__file__).parents[2] / "pyproject.toml").read_text()
    allowed = re.findall(
        r'"(.+)"', contracts.partition('start = "gputop.control.process"')[2].partition("]")[0]
    )
    assert {"pynvml", "gputop.control.server.writer"} <= ours <= set(allowed)
