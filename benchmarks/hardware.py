"""gputop on a real GPU: what it says of known loads, and what it costs. It changes no setting.

It needs an idle host with one GPU, nvidia-smi, nvitop, and a Python with PyTorch and CuPy.
"""

import argparse
import contextlib
import datetime
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pynvml as nvml

from benchmarks.dashboard import NVITOP
from gputop.sources.local.calls import Calls
from gputop.sources.local.fields import FieldBatch
from gputop.sources.local.gpm import Gpm
from gputop.sources.local.process_lists import ProcessLists
from gputop.sources.local.readings import FIELDS, QUERIES
from tests.rig import GPUTOP, Terminal

# In an order in which each load has to change the state.
EXPECTED = {
    "train": "busy",
    "spin-one-thread": "stalled",
    "requests": "light",
    "matmul": "busy",
    "spin-24-sms": "stalled",
    "starved": "light",
    "decode": "busy",
    "spin-every-sm": "stalled",
    "launches": "light",
    "spin-on-host": "stalled",
    "upload": "light",
    "arithmetic": "busy",
    "parked": "parked",
}
READINGS = ("utilization", "sm_activity", "tensor_activity", "dram_activity", "power_w")


def workload(python, seconds, *names):
    return [python, str(Path(__file__).with_name("workloads.py")), str(seconds), *names]


def json_lines(command):
    return list(map(json.loads, subprocess.check_output(command, text=True).splitlines()))


@contextlib.contextmanager
def running(*command):
    """Gives a list, which holds the command's lines once the block has ended it."""
    lines = []
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen(command, stdout=output)
        try:
            yield lines
        finally:
            process.terminate()
            process.wait()
        output.seek(0)
        lines += [line for line in output if line.endswith("\n")]


def states(python):
    watch = (GPUTOP, "status", "--json", "--watch")
    with running(*watch) as with_gpm, running(*watch, "--no-gpm") as without:
        loads = json_lines(workload(python, 16, *EXPECTED))
    print("Load, expected state; mean", ", ".join(READINGS), "; last state and when it came: GPM, --no-gpm")
    for load in loads:
        views = [
            [one for one in map(json.loads, lines) if load["began"] < one["time"] < load["ended"]]
            for lines in (with_gpm, without)
        ]
        steady = [snapshot["gpus"][0] for snapshot in views[0][3:]]
        known = ([gpu[name] for gpu in steady if gpu[name] is not None] for name in READINGS)
        means = "".join(f"{statistics.mean(values):7.1f}" if values else "      –" for values in known)
        verdicts = ""
        for view in views:
            runs = itertools.groupby(view, lambda snapshot: snapshot["gpus"][0]["state"])
            state, since = [(state, next(run)["time"]) for state, run in runs][-1]
            verdicts += f"  {state:8}{since - load['began']:3.0f} s"
        print(f"  {load['load']:16}{EXPECTED[load['load']]:8}{means}{verdicts}")


def run(python):
    """Against nvidia-smi, which samples instant power and memory every 20 ms."""
    query = "--query-gpu=timestamp,power.draw.instant,memory.used"
    with tempfile.NamedTemporaryFile("r") as file:
        with running("nvidia-smi", query, "--format=csv,noheader,nounits", "-lms", "20") as lines:
            time.sleep(1)
            json_lines([GPUTOP, "run", "--output", file.name, "--", *workload(python, 10, "train")])
            time.sleep(1)
        summary = json.loads(Path(file.name).read_text())
    rows = [
        (datetime.datetime.strptime(stamp, "%Y/%m/%d %H:%M:%S.%f").timestamp(), float(watts), float(mib))
        for stamp, watts, mib in (line.split(",") for line in lines)
    ]
    rows = [row for row in rows if 0 <= row[0] - summary["start_time"] <= summary["duration_s"]]
    joules = sum((later[0] - row[0]) * row[1] for row, later in itertools.pairwise(rows))
    [gpu] = summary["gpus"]
    print(f"run: {gpu['energy_j']:.0f} J by the {gpu['energy_method']}, nvidia-smi {joules:.0f} J")
    print(f"run: peak {gpu['memory_peak_mib']:.0f} MiB, nvidia-smi {max(row[2] for row in rows):.0f} MiB")

    began = time.monotonic()
    spin = [GPUTOP, "run", "--stall-timeout", "10", "--", *workload(python, 40, "spin-24-sms")]
    status = subprocess.run(spin).returncode
    print(f"run --stall-timeout 10 on a spinning kernel: status {status} in {time.monotonic() - began:.0f} s")


def slowdown(python):
    """In turns, so that drift falls on both alike."""
    rates = {}
    for watcher in [(), (GPUTOP, "run", "--")] * 3:
        for load in json_lines([*watcher, *workload(python, 4, "launches", "decode")]):
            rate = load["steps"] / (load["ended"] - load["began"])
            rates.setdefault((load["load"], "under run" if watcher else "alone"), []).append(round(rate, 1))
    for (name, how), figures in sorted(rates.items()):
        print(f"{name} {how}: {figures} steps a second")


def calls(python):
    """A tenth of a second apart, on a GPU that is at work."""
    nvml.nvmlInit()
    handle, door = nvml.nvmlDeviceGetHandleByIndex(0), Calls()
    gpm, lists = Gpm(door, handle), ProcessLists(door, handle)
    reads = {query.names.split()[0]: lambda read=query.read: door.ask(read, handle) for query in QUERIES}
    reads |= {
        "field batch": FieldBatch(door, handle, FIELDS).read,
        "GPM": lambda: gpm.usable() and gpm.read(),
        "process lists": lambda: lists.read(time.monotonic(), None),
        "SM shares": lists.sm_shares,
    }
    costs = {name: [] for name in reads}
    with busy_gpu(python):
        for _ in range(21):
            for name, read in reads.items():
                wall, cpu = time.perf_counter(), time.thread_time()
                read()
                costs[name].append((time.perf_counter() - wall, time.thread_time() - cpu))
            time.sleep(0.1)
    print("Median ms a call: wall, CPU")
    for name, pairs in costs.items():
        print(
            f"  {name:22}", *(f"{1000 * statistics.median(each):6.2f}" for each in zip(*pairs, strict=True))
        )


@contextlib.contextmanager
def busy_gpu(python):
    with running(*workload(python, 300, "decode")):
        deadline = time.monotonic() + 120
        while json_lines([GPUTOP, "status", "--json"])[0]["gpus"][0]["state"] != "busy":
            assert time.monotonic() < deadline, "the load never started"
        yield


def costs(python):
    with busy_gpu(python), tempfile.TemporaryDirectory() as folder:
        for name, command, first in (
            ("gputop", [GPUTOP, "--read-only"], rb"busy"),
            ("nvitop", [NVITOP, "--readonly", "--interval", "1"], rb"MiB"),
            ("record", [GPUTOP, "record", f"{folder}/x.db"], rb"recording"),
            ("run", [GPUTOP, "run", "--", "sleep", "60"], None),
        ):
            with Terminal(command, os.environ) as terminal:
                shown = first and terminal.read(30, until=first)
                start = f"first output {time.monotonic() - terminal.started:.2f} s" if shown else ""
                terminal.read(4)
                cpu_s = terminal.cpu_seconds()
                terminal.read(15)
                cpu_ms = (terminal.cpu_seconds() - cpu_s) * 1000 / 15
                print(f"{name:8}{cpu_ms:6.1f} ms of CPU a second {terminal.rss_mib():4.0f} MiB  {start}")
        for command in ([GPUTOP, "status"], [NVITOP, "-1"], ["nvidia-smi"], [GPUTOP, "run", "--", "true"]):
            times = []
            for _ in range(5):
                began = time.monotonic()
                subprocess.run(command, capture_output=True, check=True)
                times.append(time.monotonic() - began)
            print(Path(command[0]).name, *command[1:], f"takes {statistics.median(times):.2f} s")


PARTS = {part.__name__: part for part in (states, run, slowdown, calls, costs)}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.hardware", description=__doc__)
    parser.add_argument("parts", nargs="*", default=PARTS, help=f"{', '.join(PARTS)} (default: all)")
    parser.add_argument("--python", default=sys.executable, help="the one with PyTorch and CuPy")
    args = parser.parse_args()
    for part in args.parts:
        PARTS[part](args.python)


if __name__ == "__main__":
    main()
