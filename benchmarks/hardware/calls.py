"""Prints what each driver call costs, as gputop really makes it on a working GPU."""

import json
import re
import statistics
import sys
import time
from pathlib import Path

from benchmarks.hardware.check import Check, json_lines

_SETTER = re.compile(r"nvmlDevice(Set|Reset|Clear)")
_MUST_BE_TIMED = ("nvmlDeviceRegisterEvents", "nvmlEventSetWait")


def time_calls(check: Check) -> None:
    timer = [sys.executable, str(Path(__file__).with_name("call_timer.py"))]
    watch = ["status", "--json", "--watch", "--gpu", check.uuid]
    with check.under_load("decode"):
        for view, flags in {"gpm": [], "no-gpm": ["--no-gpm"]}.items():
            with check.running(
                f"{view}.jsonl", [*timer, str(check.file(f"{view}-times.json")), *watch, *flags]
            ):
                time.sleep(check.args.seconds)
            gpus = [check.gpu_in(snapshot) for snapshot in json_lines(check.file(f"{view}.jsonl"))]
            errors = [gpu["error"] for gpu in gpus if gpu["error"]]
            check.expect(bool(gpus) and not errors, f"{view}: {len(gpus)} snapshots, errors {errors}")
            names = _print_times(check, f"{view}-times.json")
            setters = [name for name in names if _SETTER.match(name)]
            check.expect(not setters, f"{view}: calls that change a GPU: {setters}")
            missing = [call for call in _MUST_BE_TIMED if not any(name.startswith(call) for name in names)]
            check.expect(not missing, f"{view}: event calls not made: {missing}")
        check.say("  Each alone (field 83 is energy, and 230 the recovery action):")
        check.finish("alone.txt", [*timer, str(check.file("alone-times.json")), "alone", check.uuid])
        _print_times(check, "alone-times.json")


def _print_times(check: Check, file: str) -> list[str]:
    times: dict[str, list[tuple[float, float]]] = json.loads(check.file(file).read_text("utf-8"))
    check.say("    calls  median ms  worst ms  CPU ms")
    for name, pairs in sorted(times.items(), key=lambda item: -sum(wall for wall, _ in item[1])):
        wall, cpu = ([1000 * seconds for seconds in column] for column in zip(*pairs, strict=True))
        medians = statistics.median(wall), statistics.median(cpu)
        check.say(f"    {len(pairs):5}{medians[0]:11.2f}{max(wall):10.2f}{medians[1]:8.2f}  {name}")
    return list(times)
