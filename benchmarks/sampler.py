"""What reading this host costs, with nothing drawn: CPU, driver calls, and the time to a first snapshot."""

import argparse
import json
import subprocess
import sys

from tests.rig import ALL, SCENES

_PROGRAM = """
import json, sys, time
began = time.process_time()
from gputop.sources.local import LocalSource
seconds, options = json.loads(sys.argv[1])
snapshots = iter(LocalSource(**options))
next(snapshots)
print(time.process_time() - began, flush=True)
next(snapshots), next(snapshots)
began = time.process_time()
print(flush=True)
for _ in range(seconds):
    next(snapshots)
print(time.process_time() - began, flush=True)
"""
# Scene, options, and the targets: CPU in ms a second, and calls a GPU a second.
_CASES = (
    ("node", {}, 4, 16),
    ("big", {}, 20, 16),
    ("desktop", {}, None, 16),
    ("mig", {}, None, None),
    ("node", {"memory_interval": 0.05}, 20, None),
)


def _measure(scene, options, seconds):
    with SCENES[scene]() as rig:
        command = [sys.executable, "-c", _PROGRAM, json.dumps([seconds, options])]
        with subprocess.Popen(command, env=rig.env, stdout=subprocess.PIPE, text=True) as child:
            first_s = float(child.stdout.readline())
            child.stdout.readline()
            calls = rig.get(ALL, "calls")
            cpu_s = float(child.stdout.readline())
            calls = rig.get(ALL, "calls") - calls
        return first_s * 1000, cpu_s * 1000 / seconds, calls / seconds / rig.count


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sampler", description=__doc__)
    parser.add_argument("--seconds", type=int, default=10)
    args = parser.parse_args()
    print(f"{'':24}{'CPU to first snapshot':>22}{'CPU (target)':>20}{'calls/GPU/s (target)':>22}")
    for scene, options, cpu_target, calls_target in _CASES:
        first, cpu, calls = _measure(scene, options, args.seconds)
        name = scene + (", memory each 50 ms" if options else "")
        cpu_text, calls_text = f"{cpu:.1f} ms/s ({cpu_target or '-'})", f"{calls:.1f} ({calls_target or '-'})"
        print(f"{name:24}{first:19.0f} ms{cpu_text:>20}{calls_text:>22}", flush=True)


if __name__ == "__main__":
    main()
