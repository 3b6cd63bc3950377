"""`make hardware`, rehearsed on the stand-in driver with stand-ins for nvidia-smi and PyTorch."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from benchmarks.hardware import figures
from tests.rig.machine import GPU_IS_LOST
from tests.sudo import PYTHON

HERE = Path(__file__).parent
CHECKOUT = HERE.parents[1]


@pytest.fixture
def hardware(tmp_path):
    programs = tmp_path / "bin"
    programs.mkdir()
    for name, script in {"nvidia-smi": "nvidia_smi.py", "python-with-torch": "loads.py"}.items():
        (programs / name).write_text(
            f'#!/bin/sh\nexec {shlex.join([sys.executable, str(HERE / script)])} "$@"\n'
        )
        (programs / name).chmod(0o755)

    def run(rig, *arguments, python=sys.executable, cwd=CHECKOUT, **variables):
        env = (rig.env if rig else os.environ) | {"PATH": f"{programs}:{os.environ['PATH']}"}
        env |= {name: json.dumps(value) for name, value in variables.items()}
        flags = ["--save", tmp_path / "saved", "--python", "python-with-torch", "--seconds", 3]
        command = [python, "-m", "benchmarks.hardware", *map(str, (*flags, *arguments))]
        return subprocess.run(command, env=env, cwd=cwd, capture_output=True, text=True)

    return run


def wrong(result):
    assert not result.stderr
    lines = [line.split(None, 1)[1] for line in result.stdout.splitlines() if line.startswith("  WRONG")]
    assert result.returncode == bool(lines)
    return lines


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (None, "driver"),
        (dict(gpu=0, code=GPU_IS_LOST), "fallen off the bus"),
        (dict(calls="nvmlInit", delay_ms=1e6), "no answer in 1 s"),
    ],
)
def test_it_stops_with_the_cause_if_status_fails(hardware, machine, fault, cause):
    rig = fault and machine("h100")
    if rig:
        rig.fault(**fault)
    result = hardware(rig, "--timeout", 1 if "no answer" in cause else 40)
    assert len(wrong(result)) == 1 and cause in result.stdout
    assert "\nfigures" not in result.stdout


def test_wrong_figures_are_named_and_the_rest_agree(hardware, machine):
    rig = machine("a100", "h100")
    rig.set(1, reasons=0x4)
    lies = {"memory.used": 9000, "clocks_throttle_reasons.sw_power_cap": "Not Active", "used_memory": 1}
    result = hardware(rig, "figures", "--gpu", 1, SMI_SAYS=lies | {"memory.reserved": None})
    assert [line.split()[0] for line in wrong(result)] == ["memory_used_mib:", "throttle_reasons:", "memory"]
    assert "unchecked fan_percent: unknown to both" in result.stdout
    assert "unchecked memory_reserved_mib" in result.stdout


def test_two_unknowns_never_agree():
    keys = ["throttle_reasons", "utilization", *(figure.key for figure in figures.FIGURES)]
    gpu = dict.fromkeys(keys) | dict(index=0, uuid="u", name="n", memory_shared=False, processes=[])
    row = {figure.field: "[N/A]" for figure in figures.FIGURES}
    row |= dict(index="0", uuid="u", name="n", driver_version="d")
    results = dict(figures.comparisons("d", gpu, [row, row], []))
    assert [name for name, result in results.items() if result.agrees] == ["identity"]
    assert {results[name].agrees for name in ("power_w", "throttle_reasons", "processes")} == {False}


@pytest.mark.system
def test_wrong_energy_a_wrong_state_and_a_missing_pytorch_each_fail(hardware, machine):
    rig = machine("h100")
    lies = dict(SMI_SAYS={"power.draw.instant": 20}, LOADS_READ_AS={"train": "starved"})
    run, counter, *states = wrong(hardware(rig, "energy", "states", "--load", "train", **lies))
    assert run.startswith("run, by counter") and counter.startswith("the counter")
    assert ["light" in line and "not busy" in line for line in states] == [True, True]
    assert "PyTorch" in wrong(hardware(rig, "user", "--python", "false"))[0]


@pytest.mark.system
@pytest.mark.timeout(600)
def test_every_part_passes_from_a_target_folder(hardware, machine, cleanup, tmp_path):
    """With a Python that has no packages of its own, so with no pyte and no nvitop."""
    folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
    folder.chmod(0o755)
    subprocess.run([PYTHON, "-m", "venv", "--without-pip", folder / "bare"], check=True)
    python, kit = folder / "bare/bin/python", folder / "kit"
    install = [sys.executable, "-m", "pip", "--python", python, "install", "-q", "--target", kit, CHECKOUT]
    subprocess.run(install, check=True)
    shutil.copytree(CHECKOUT / "benchmarks", kit / "benchmarks")
    rig = machine("h100")
    result = hardware(rig, "--load", "train", python=python, cwd=kit)
    assert wrong(result) == []
    assert "nvmlEventSetWait_v2" in result.stdout and "nvmlDeviceGetFieldValues 83\n" in result.stdout
    assert rig.writes() == []
    saved = (tmp_path / "saved/states-gpm.jsonl").read_text().splitlines()
    assert json.loads(saved[-3])["gpus"][0]["sm_activity"] == pytest.approx(87, abs=1)
