"""NVML is opened again after a reload or a reset, and is given up so that a laptop's GPU can sleep."""

import json
import shutil
import subprocess
import time

import pytest

from gputop.analysis.analyser import Analyser
from gputop.model import Snapshot
from tests.helpers import eventually
from tests.local.test_costly_calls import CLOCK
from tests.rig import ALL, GPUTOP
from tests.rig.machine import DRIVER_NOT_LOADED, GPU_IS_LOST, VERSION_MISMATCH

IMPATIENT = "from gputop.sources.local.nvidia import session; session._RETRY_S = 0"


def test_after_a_reload_everything_comes_back(machine, child):
    rig = machine("h100", "a100")
    rig.process(1, rig.spawn("job"), 100)
    local = child(rig)
    local.run(IMPATIENT)
    local.start(memory_interval=0.01).gpu(1)
    for code, cause in ((DRIVER_NOT_LOADED, "is not loaded"), (VERSION_MISMATCH, "Restart gputop")):
        rig.fault(calls="nvmlInit", code=code)
        rig.set(ALL, reloads=rig.get(ALL, "reloads") + 1)
        assert local.gpu(1, until=lambda gpu, cause=cause: cause in (gpu.error or "")).power_w is None
        rig.heal()
        assert [process.command for process in local.gpu(1).processes] == ["job"]
    local.gpu(0, until=lambda gpu: gpu.sm_activity is not None)
    rig.xid(1, 31)
    assert local.gpu(1, until=lambda gpu: gpu.xids).xids == (31,)


def test_a_gpu_keeps_its_row_when_a_reload_renumbers_it(machine, source):
    rig = machine("h100", "h100")
    local = source(rig)
    first, second = local.gpu(0), local.gpu(1)
    rig.set(ALL, reloads=1, gpus=1)
    rig.set(0, uuid_shift=1, temp=71)
    assert local.gpu(1, until=lambda gpu: gpu.temperature_c == 71).uuid == second.uuid
    rig.set(ALL, reloads=2)
    assert local.gpu(0, until=lambda gpu: gpu.error_kind == "lost").uuid == first.uuid


def test_a_gpu_that_answers_only_a_new_session_after_its_reset_comes_back(machine, child):
    rig = machine("h100", "h100")
    local = child(rig).hurried().start()
    local.gpu()
    rig.set(ALL, resets=1)
    local.gpu(until=lambda gpu: gpu.error)
    assert local.gpu().error is None


@pytest.mark.parametrize(("cure", "other_state"), [("reloads", "free"), ("resets", "fault")])
def test_a_reload_or_a_reset_ends_the_fault_of_an_xid(machine, child, cure, other_state):
    rig, analyser = machine("h100", "h100"), Analyser()
    local = child(rig).hurried()
    local.run(IMPATIENT)
    local.start().gpu(1)

    def states():
        gpus = tuple(local.gpus())
        return [
            gpu.state for gpu in analyser.add(Snapshot("a", time.time(), time.monotonic(), gpus=gpus)).gpus
        ]

    rig.xid(0, 119)
    rig.xid(1, 119)
    eventually(lambda: states() == ["fault", "fault"])
    rig.fault(0, code=GPU_IS_LOST)
    eventually(lambda: states() == ["lost", "fault"])
    rig.heal()  # it answers the same session, so nothing was reset
    eventually(lambda: states() == ["fault", "fault"])
    rig.set(ALL, **{cure: 1})
    eventually(lambda: states() == ["free", other_state])


def test_healthy_gpus_are_not_given_up_for_one_that_stays_lost(machine, child):
    rig = machine("h100", "h100")
    local = child(rig).hurried().start()
    local.gpu()
    rig.fault(calls="nvmlInit", code=DRIVER_NOT_LOADED)
    rig.fault(0, code=GPU_IS_LOST)
    local.gpu(until=lambda gpu: gpu.error)
    eventually(lambda: local.get("source._backends[0]._probe_at"))
    assert [gpu.temperature_c for gpu in local.gpus()] == [None, 33]


def laptop(root, *statuses, driver="nvidia", control="auto"):
    """A sysfs tree, and each GPU's file that says whether it sleeps."""
    files = []
    for number, status in enumerate(statuses):
        card = root / f"bus/pci/devices/0000:{0x18 + number:x}:00.0"
        (card / "power").mkdir(parents=True)
        facts = {"vendor": "0x10de", "class": "0x030200", "power/control": control}
        for name, text in (facts | {"power/runtime_status": status}).items():
            (card / name).write_text(text + "\n")
        (bound := root / "bus/pci/drivers" / driver).mkdir(parents=True, exist_ok=True)
        (bound / card.name).symlink_to(card)
        files.append(card / "power/runtime_status")
    return files


@pytest.fixture
def watch(child, tmp_path):
    """Starts a source that wakes nothing. Each call of the result gives the states some seconds later."""

    def start(rig, **options):
        local, analyser = child(rig), Analyser()
        local.run("from gputop.sources.local import pci; pci.SYSFS = root", root=str(tmp_path))
        local.start(**{"wake": False} | options).run(CLOCK)

        def states(seconds=1):
            snapshots = [analyser.add(local.get("step()")) for _ in range(seconds)]
            return [gpu.state for gpu in snapshots[-1].gpus]

        return states

    return start


def test_a_sleeping_gpu_gets_no_call_until_something_else_wakes_it(machine, watch, tmp_path):
    rig = machine("rtx4090")
    (status,) = laptop(tmp_path, "suspended")
    states = watch(rig)
    assert (states(6), rig.get(ALL, "calls")) == (["asleep"], 0)
    status.write_text("active\n")
    rig.load(0, "train")
    assert states(30) == ["busy"]


def test_an_idle_gpu_is_let_go_and_is_read_again_if_it_stays_awake(machine, watch, tmp_path):
    rig = machine("rtx4090")
    (status,) = laptop(tmp_path, "active")
    states = watch(rig)
    assert (states(3), rig.get(ALL, "sessions")) == (["free"], 1)
    assert (states(10), rig.get(ALL, "sessions")) == (["unknown"], 0)
    calls = rig.get(ALL, "calls")
    assert (states(5), rig.get(ALL, "calls")) == (["unknown"], calls)
    assert states(35) == ["free"]
    status.write_text("suspended\n")
    assert (states(), rig.get(ALL, "sessions")) == (["asleep"], 0)


def test_only_the_sleeping_one_of_two_is_left_alone(machine, watch, tmp_path):
    rig = machine("rtx4090", "rtx4090")
    laptop(tmp_path, "suspended", "active")
    rig.fault(0, code=GPU_IS_LOST)  # any call would show
    assert watch(rig)(2) == ["asleep", "free"]


@pytest.mark.parametrize(
    ("tree", "status", "options"),
    [
        (dict(driver="vfio-pci"), "suspended", {}),
        (dict(control="on"), "active", {}),
        ({}, "suspended", dict(wake=True)),
    ],
)
def test_other_gpus_are_read_as_usual(machine, watch, tmp_path, tree, status, options):
    laptop(tmp_path, status, **tree)
    assert watch(machine("rtx4090"), **options)(14) == ["free"]


@pytest.mark.system
@pytest.mark.skipif(not shutil.which("unshare"), reason="needs unshare")
def test_the_command_checks_a_sleeping_gpu_without_waking_it_and_pick_takes_it(machine, tmp_path):
    rig = machine("rtx4090")
    laptop(tmp_path, "suspended")

    def run(*words):
        script = 'mount --bind "$0/bus" /sys/bus && exec "$@"'
        command = ["unshare", "-Urm", "sh", "-c", script, tmp_path, GPUTOP, *words]
        return subprocess.run(command, env=rig.env, capture_output=True, text=True, check=True).stdout

    (gpu,) = json.loads(run("status", "--json", "--check"))["gpus"]
    assert (gpu["state"], rig.get(ALL, "calls")) == ("asleep", 0)
    assert run("pick", "--index") == "0\n"


@pytest.mark.system
@pytest.mark.skipif(not shutil.which("unshare"), reason="needs unshare")
def test_the_dashboard_does_not_wake_it_even_to_lock_it(machine, terminal, tmp_path):
    rig = machine("rtx4090")
    laptop(tmp_path, "suspended")
    script = 'mount --bind "$0/bus" /sys/bus && exec "$@"'
    dashboard = terminal(rig, wrapper=["unshare", "-Urm", "sh", "-c", script, str(tmp_path)])
    dashboard.see("asleep")
    dashboard.type("L")
    dashboard.see("GPU 0 is asleep. Start a job on it, or use gputop lock")
    assert rig.get(ALL, "calls") == 0
