"""Measures how much `gputop run` slows the loads that are most sensitive to the driver's lock."""

import statistics
from collections import defaultdict

from benchmarks.hardware.check import GPUTOP, Check

_LOADS = ("launches", "decode")
_ROUNDS = 3
_SLOWEST = 0.9  # launch rates vary by several per cent from one process to the next


def measure(check: Check) -> None:
    loads = check.load_command(check.args.seconds / _ROUNDS, *_LOADS)
    rates: dict[tuple[str, str], list[float]] = defaultdict(list)
    for turn in range(_ROUNDS):  # in turns, so that drift falls on both alike
        for how, wrapper in {"alone": (), "watched": (*GPUTOP, "run", "--gpu", check.uuid, "--")}.items():
            for load in check.finished_loads(check.finish(f"{how}-{turn}.jsonl", [*wrapper, *loads])):
                rates[load["load"], how].append(load["steps"] / (load["ended"] - load["began"]))
    for name in _LOADS:
        if rates[name, "alone"] and rates[name, "watched"]:
            alone, watched = (statistics.median(rates[name, how]) for how in ("alone", "watched"))
            check.expect(watched >= _SLOWEST * alone, f"{name} under run: {watched / alone:.1%} of its speed")
