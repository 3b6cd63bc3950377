"""How long `gputop why` takes to explain a real torchrun job of stuck ranks. Needs root and PyTorch."""

import argparse
import contextlib
import resource
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from gputop.jobs.py_spy import find_py_spy
from tests.why.support import Training, why

_TARGET_S = 3


def _cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _measure(name, work, runs):
    times, before = [], _cpu_seconds()
    for _ in range(runs):
        began = time.monotonic()
        work()
        times.append(time.monotonic() - began)
    cpu_s = (_cpu_seconds() - before) / runs
    print(f"  {name:32}{statistics.median(times):5.2f} s, at most {max(times):.2f} s; {cpu_s:.2f} s of CPU")


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.why", description=__doc__)
    parser.add_argument("--ranks", type=int, default=8)
    parser.add_argument("--runs", type=int, default=5)
    args = parser.parse_args()
    with contextlib.ExitStack() as cleanup:
        job = Training(cleanup, Path(cleanup.enter_context(tempfile.TemporaryDirectory())), args.ranks)
        pids = job.play("sleeps")

        def explain():
            assert why(job.pid)["odd_ranks"] == [1]

        def dump_each_twice():
            for pid in 2 * pids:
                command = [find_py_spy(), "dump", "--nonblocking", "--pid", str(pid)]
                subprocess.run(command, check=True, capture_output=True)

        print(f"{args.ranks} stuck ranks on gloo, median of {args.runs} (target for 8: under {_TARGET_S} s)")
        _measure("gputop why", explain, args.runs)
        _measure("py-spy dump, twice for each rank", dump_each_twice, args.runs)


if __name__ == "__main__":
    main()
