"""What the dashboard and `status` cost, beside their peers in the same run, on the stand-in driver."""

import argparse
import shutil
import statistics
import subprocess
import sys
import time

from tests.rig import GPUTOP, SCENES, Terminal
from tests.rig.cost import cpu_share, measure


def installed(commands):
    return {tool: command for tool, command in commands.items() if shutil.which(command[0])}


WANTED = {
    "gputop": [GPUTOP],
    "nvitop": ["nvitop", "--interval", "1"],
    "gpustat": ["gpustat", "-i", "1"],
    "nvtop": ["nvtop", "--delay", "10"],  # tenths of a second
}
DASHBOARDS = installed(WANTED)
ONE_SHOTS = installed({"gputop": [GPUTOP, "status"], "nvitop": ["nvitop", "-1"], "gpustat": ["gpustat"]})
TARGETS = {
    "priced": {"cpu": "0.55x", "bytes": "2400", "memory": "55"},
    "node": {"cpu": "0.6x", "bytes": "2400", "first": "3.5x", "memory": "55"},
    "big": {"cpu": "0.1x", "bytes": "4000", "first": "1x", "memory": "65"},
}


def row(label, figures, target, decimals=1):
    ratio = f"{figures['gputop'] / figures['nvitop']:.2f}x" if "nvitop" in figures else ""
    cells = "".join(
        f"{figures[name]:>10.{decimals}f}" if name in figures else " " * 10 for name in DASHBOARDS
    )
    print(f"{label:<32}{cells}{ratio:>11}{target:>9}", flush=True)


def first_frame_s(rig, command):
    with Terminal(command, rig.env) as terminal:
        assert terminal.read(60, until=rb"H100")
        return time.monotonic() - terminal.started


def run_s(rig, command):
    began = time.monotonic()
    subprocess.run(command, env=rig.env, stdout=subprocess.DEVNULL, check=True)
    return time.monotonic() - began


def key_ms(rig, presses=100):
    """The 95th percentile from an arrow key to the bytes that draw the selection."""
    waits = []
    with Terminal([GPUTOP], rig.env) as terminal:
        terminal.see(r"train\.py")
        terminal.type("\x1b[B")  # from the first row, so that each key below moves it
        terminal.read(2)
        for number in range(presses):
            began = time.monotonic()
            terminal.type("\x1b[A" if number % 50 >= 25 else "\x1b[B")
            assert terminal.read(5, until=rb"[\[;]7m")
            waits.append(time.monotonic() - began)
            terminal.read(0.07)
    return 1000 * statistics.quantiles(waits, n=20)[-1]


def scene(name, seconds, warm_up):
    targets = TARGETS[name]
    print(f"\n{name:<32}{''.join(f'{tool:>10}' for tool in DASHBOARDS)}{'of nvitop':>11}{'target':>9}")
    with SCENES[name]() as rig:
        # gputop's warm-up fills its charts, which then cost the most.
        costs = {
            tool: measure(rig, command, seconds, warm_up if tool == "gputop" else 5)
            for tool, command in DASHBOARDS.items()
        }
        row("CPU, ms a second", {tool: cost.cpu_ms_per_s for tool, cost in costs.items()}, targets["cpu"])
        row("Bytes a second", {tool: cost.bytes_per_s for tool, cost in costs.items()}, targets["bytes"], 0)
        row(
            "Calls a GPU a second", {tool: cost.calls_per_s / rig.count for tool, cost in costs.items()}, "16"
        )
        row("Memory, MiB", {tool: cost.rss_mib for tool, cost in costs.items()}, targets["memory"])
        if name == "priced":
            background(rig, seconds)
        else:
            delays(rig, targets["first"], repeats=9 if name == "node" else 3)


def background(rig, seconds):
    for command, target in ((["record", str(rig.folder / "bench.db")], "5"), (["run", "--", "cat"], "8")):
        share = cpu_share(rig, [GPUTOP, *command], seconds)
        row(f"CPU of {command[0]}, % of a core", {"gputop": 100 * share}, target)


def delays(rig, first_frame_target, repeats):
    for label, timer, commands, target in (
        ("First frame, s", first_frame_s, DASHBOARDS, first_frame_target),
        ("Status, s", run_s, ONE_SHOTS, "2x"),
    ):
        # In turns, so that a slow spell of the machine falls on all alike.
        turns = [{tool: timer(rig, command) for tool, command in commands.items()} for _ in range(repeats)]
        row(label, {tool: statistics.median(turn[tool] for turn in turns) for tool in commands}, target, 2)
    row("Key to screen, 95%, ms", {"gputop": key_ms(rig)}, "30")


def week():
    """Drives the demo, whose jobs come and go, through the analysis and the dashboard's history."""
    import psutil

    from gputop.analysis.analyser import Analyser
    from gputop.sources.demo import DemoSource
    from gputop.ui.node import Node

    step_s = 10
    source, analyser, node = DemoSource(step_s), Analyser(), Node()
    sizes = []
    for second in range(0, 7 * 86400 + 1, step_s):
        node.add(analyser.add(source.sample_at(second)))
        if second and second % 86400 == 0:
            sizes.append(psutil.Process().memory_info().rss / 2**20)
    print()
    row("Growth, day 1 to day 7, MiB", {"gputop": sizes[-1] - sizes[0]}, "2", 2)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", default=[*TARGETS, "week"], help="priced, node, big or week (default: all)"
    )
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--warm-up", type=float, default=60)
    args = parser.parse_args()
    if missing := [tool for tool in WANTED if tool not in DASHBOARDS]:
        print(f"Left out, as not on the PATH: {', '.join(missing)}.")
        print("`make bench` installs nvitop and gpustat. Debian has nvtop in contrib.")
    for part in args.parts:
        week() if part == "week" else scene(part, args.seconds, args.warm_up)


if __name__ == "__main__":
    sys.exit(main())
