"""Compares the energy counter, and `gputop run`, with the sum of nvidia-smi's power readings."""

import datetime
import itertools
import json
import time
from typing import NamedTuple

from benchmarks.hardware import smi
from benchmarks.hardware.check import GPUTOP, CannotRun, Check

_ENERGY_MARGIN = 0.1  # the sensor behind nvidia-smi's readings watches only part of the time
_MEMORY_MARGIN_MIB = 64
_OVERLAP_S = 1  # nvidia-smi watches for this long before and after


class PowerReading(NamedTuple):
    time: float
    watts: float
    mib: float | None


def compare(check: Check) -> None:
    instant = bool(smi.known(check, ["power.draw.instant"]))
    fields = ["timestamp", "power.draw.instant" if instant else "power.draw", "memory.used"]
    run = [*GPUTOP, "run", "--gpu", check.uuid, "--output", str(check.file("run.json")), "--"]
    with check.running("smi.csv", [*smi.command(check, "gpu", fields), "--loop-ms=20"]):
        time.sleep(_OVERLAP_S)
        before = check.gpu_in(check.status("before"))
        output = check.finish("load.jsonl", [*run, *check.load_command(check.args.seconds, "train")])
        after = check.gpu_in(check.status("after"))
        time.sleep(_OVERLAP_S)
    if not check.finished_loads(output):
        raise CannotRun("there was no load to measure")
    rows = smi.parse(check.file("smi.csv").read_text("utf-8"), fields)
    readings = [
        PowerReading(
            datetime.datetime.strptime(at, "%Y/%m/%d %H:%M:%S.%f").timestamp(), watts, smi.number(mib)
        )
        for at, power, mib in map(dict.values, rows)
        if (watts := smi.number(power)) is not None
    ]
    summary = json.loads(check.file("run.json").read_text("utf-8"))
    (gpu,) = summary["gpus"]
    during_run = _between(readings, summary["start_time"], summary["start_time"] + summary["duration_s"])
    _expect_energy(check, f"run, by {gpu['energy_method']}", gpu["energy_j"], during_run)
    if before["energy_j"] is None or after["energy_j"] is None:
        check.skip("status: no energy counter, which is right only before Volta")
    else:
        between = _between(readings, before["sampled_at"], after["sampled_at"])
        _expect_energy(check, "the counter in status", after["energy_j"] - before["energy_j"], between)
    ours, theirs = gpu["memory_peak_mib"], max((one.mib or 0 for one in during_run), default=0)
    if before["memory_shared"]:
        check.skip("peak memory: nvidia-smi has none on unified memory")
    else:
        agrees = bool(ours and theirs) and abs(ours - theirs) <= _MEMORY_MARGIN_MIB
        check.expect(agrees, f"run's peak memory: {ours} MiB, nvidia-smi {theirs} MiB")


def _between(readings: list[PowerReading], start: float, end: float) -> list[PowerReading]:
    if not readings or readings[-1].time < end:
        raise CannotRun("nvidia-smi's power readings do not cover the run")
    return [reading for reading in readings if start <= reading.time <= end]


def _expect_energy(check: Check, source: str, ours: float | None, readings: list[PowerReading]) -> None:
    theirs = sum((later.time - one.time) * one.watts for one, later in itertools.pairwise(readings))
    agrees = ours is not None and abs(ours - theirs) < _ENERGY_MARGIN * theirs
    check.expect(
        agrees, f"{source}: {'unknown' if ours is None else round(ours)} J, nvidia-smi {theirs:.0f} J"
    )
