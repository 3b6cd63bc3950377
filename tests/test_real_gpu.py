"""Compares gputop with nvidia-smi on real hardware. It only reads. Run it with `pytest -m gpu`."""

import csv
import json
import shutil
import subprocess

import pytest

from tests.helpers import gputop

pytestmark = pytest.mark.gpu

# Our name, nvidia-smi's, and how far ours may lie outside its readings from just before and just after.
FIGURES = [
    ("memory_total_mib", "memory.total", 1),
    ("memory_used_mib", "memory.used", 64),
    ("memory_reserved_mib", "memory.reserved", 1),
    ("utilization", "utilization.gpu", 15),
    ("memory_utilization", "utilization.memory", 15),
    ("encoder_utilization", "utilization.encoder", 15),
    ("decoder_utilization", "utilization.decoder", 15),
    ("power_w", "power.draw", 30),
    ("power_limit_w", "enforced.power.limit", 0.01),
    ("temperature_c", "temperature.gpu", 2),
    ("memory_temperature_c", "temperature.memory", 2),
    ("fan_percent", "fan.speed", 3),
    ("clock_mhz", "clocks.current.graphics", 100),
    ("clock_max_mhz", "clocks.max.graphics", 0),
    ("memory_clock_mhz", "clocks.current.memory", 0),
    ("pstate", "pstate", 0),
    ("pcie_generation", "pcie.link.gen.current", 0),
    ("pcie_width", "pcie.link.width.current", 0),
    ("ecc_corrected", "ecc.errors.corrected.volatile.total", 0),
    ("ecc_uncorrected", "ecc.errors.uncorrected.volatile.total", 0),
]
TRIES = 3  # a busy GPU can move and come back between nvidia-smi's two readings


@pytest.fixture(autouse=True)
def _needs_a_gpu():
    if not shutil.which("nvidia-smi") or not smi("gpu", "uuid"):
        pytest.skip("needs an NVIDIA GPU and nvidia-smi")


def smi(subject, fields):
    """Its rows, or none if it does not know a field."""
    command = ["nvidia-smi", f"--query-{subject}={fields}", "--format=csv,noheader,nounits"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    return [] if result.returncode else list(csv.reader(result.stdout.splitlines(), skipinitialspace=True))


def status():
    result = gputop(None, "status", "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def number(text):
    try:
        return float(text.removeprefix("P"))
    except ValueError:
        return None


def agrees(ours, before, after, margin):
    theirs = [value for value in (number(before), number(after)) if value is not None]
    if ours is None or not theirs:
        return ours is None and not theirs
    return min(theirs) - margin <= ours <= max(theirs) + margin


def test_the_gpus_are_the_same():
    snapshot = status()
    ours = [[str(gpu["index"]), gpu["uuid"], gpu["name"], snapshot["driver"]] for gpu in snapshot["gpus"]]
    assert ours == smi("gpu", "index,uuid,name,driver_version")


@pytest.mark.parametrize(("name", "field", "margin"), FIGURES)
def test_a_figure_is_the_same(name, field, margin):
    for _ in range(TRIES):
        before, gpus, after = smi("gpu", field), status()["gpus"], smi("gpu", field)
        if not before:
            pytest.skip(f"this nvidia-smi has no {field}")
        differences = [
            (gpu["index"], gpu[name], earlier, later)
            for gpu, [earlier], [later] in zip(gpus, before, after, strict=True)
            # On these, gputop works out the memory that nvidia-smi leaves blank.
            if not ((gpu["memory_shared"] or gpu["mig"]) and name.startswith(("memory_", "pcie_")))
            and not agrees(gpu[name], earlier, later, margin)
        ]
        if not differences:
            break
    assert not differences


def test_the_compute_processes_are_the_same():
    def theirs():
        return {(uuid, int(pid)): mib for uuid, pid, mib in smi("compute-apps", "gpu_uuid,pid,used_memory")}

    before, gpus, after = theirs(), status()["gpus"], theirs()
    ours = {(gpu["uuid"], one["pid"]): one["memory_mib"] for gpu in gpus for one in gpu["processes"]}
    if not (lasting := before.keys() & after.keys()):
        pytest.skip("no compute process is running")
    assert lasting <= ours.keys()
    assert [key for key in lasting if not agrees(ours[key], before[key], after[key], 64)] == []
