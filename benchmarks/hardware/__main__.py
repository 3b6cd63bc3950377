"""Checks gputop on a real, idle GPU against nvidia-smi and known loads. It changes no setting.

Exits 1 if a figure or a state is wrong, or if a part could not run.
"""

import argparse
import io
import signal
import subprocess
import sys
import time
import traceback
from pathlib import Path

from benchmarks.hardware import calls, dashboard, energy, figures, slowdown, states, user
from benchmarks.hardware.check import CannotRun, Check

PARTS = {
    "figures": figures.compare,
    "energy": energy.compare,
    "states": states.name_loads,
    "stall": states.end_a_stall,
    "dashboard": dashboard.show,
    "user": user.read_unprivileged,
    "calls": calls.time_calls,
    "slowdown": slowdown.measure,
}
PART_LIMIT_S = 285  # which leaves time to clean up within five minutes


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.hardware", description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)} (default: all)")
    add("--save", type=Path, required=True, metavar="FOLDER", help="where to keep the raw snapshots")
    add("--python", default=sys.executable, help="a Python with PyTorch and CuPy (default: this one)")
    add("--gpu", type=int, default=0, metavar="N", help="nvidia-smi's number of the GPU to load (default: 0)")
    add("--load", action="append", choices=states.EXPECTED, metavar="NAME", help="states: only this load")
    add("--seconds", type=float, default=12, help="how long to measure energy and costs (default: 12)")
    add("--timeout", type=float, default=30, help="seconds that one reading may take (default: 30)")
    args = parser.parse_args()
    if unknown := [part for part in args.parts if part not in PARTS]:
        parser.error(f"there is no part {unknown[0]!r}. Choose from: {', '.join(PARTS)}.")
    try:
        args.save = args.save.resolve()
        args.save.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"cannot make the folder {args.save}: {error.strerror}. Choose another.")
    return args


def out_of_time(*_: object) -> None:
    raise CannotRun(f"it took more than {PART_LIMIT_S} s")


def run_part(name: str, check: Check) -> None:
    """No failure of one part costs the others their turn on the GPU."""
    check.begin(name)
    began = time.monotonic()
    signal.alarm(PART_LIMIT_S)
    try:
        PARTS[name](check)
    except (CannotRun, OSError, subprocess.SubprocessError) as error:
        check.expect(False, f"could not run: {error}")
    except Exception:
        check.expect(False, f"the check itself failed:\n{traceback.format_exc()}")
    finally:
        signal.alarm(0)
    check.say(f"  ({time.monotonic() - began:.0f} s)")


def main() -> int:
    args = parse_arguments()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True, errors="replace")
    signal.signal(signal.SIGALRM, out_of_time)
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # so that no load outlives us
        signal.signal(stop, signal.default_int_handler)
    check = Check(args)
    try:
        check.find_gpu()
        for name in args.parts or PARTS:
            run_part(name, check)
    except CannotRun as error:
        check.expect(False, f"stopped: {error}")
    except KeyboardInterrupt:
        check.expect(False, "interrupted")
    return check.conclude()


if __name__ == "__main__":
    sys.exit(main())
