"""What `gputop report` costs on a long log or recording, and how that grows with its length."""

import argparse
import contextlib
import datetime
import os
import random
import subprocess
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.recording import write_recording
from tests.logs.tables import ShownGpu, table
from tests.rig import GPUTOP, SCENES

_NAMES = (
    "index, name, utilization.gpu [%], utilization.memory [%], memory.total [MiB], "
    "memory.used [MiB], power.draw [W], temperature.gpu, clocks.current.sm [MHz]\n"
)
_CELLS = "{1}, NVIDIA H100, {2} %, {3} %, 81559 MiB, {4} MiB, {5:.2f} W, {6}, {7} MHz\n"
_DMON_HEADER = (
    "#Date        Time         gpu     sm    mem     fb    pwr  gtemp   pclk\n"
    "#YYYYMMDD    HH:MM:SS     Idx      %      %     MB      W      C    MHz\n"
)
# A header, and how to write a sample's time, index and readings.
_QUERY = "timestamp, " + _NAMES, "{0:%Y/%m/%d %H:%M:%S}.{8:03}, " + _CELLS
_SHELL_LOOP = "", "{0:%a %b %d %H:%M:%S UTC %Y}\n" + _NAMES + _CELLS
_DMON = _DMON_HEADER, " {0:%Y%m%d    %H:%M:%S} {1:6} {2:6} {3:6} {4:6} {5:6.0f} {6:6} {7:6}\n"


def write_log(path, rows, gpus, form=_QUERY):
    """Jobs of half an hour with pauses between, and noise on every reading."""
    noise, start = random.Random(1), datetime.datetime(2025, 1, 1)
    between = noise.randrange
    work = [
        (
            *(between(85, 101), between(30, 60), between(60_000, 61_000)),
            *(noise.uniform(470, 670), between(50, 70), 15 * between(100, 132)),
        )
        for _ in range(30_000)
    ]
    rest = 0, 0, 0, 70, 35, 345
    header, row = form
    with open(path, "w") as log:
        log.write(header)
        for second in range(rows // gpus):
            moment = start + datetime.timedelta(seconds=second)
            for index in range(gpus):
                readings = noise.choice(work) if (second + 200 * index) % 2000 < 1800 else rest
                log.write(row.format(moment, index, *readings, 3 * index + second % 3))


def write_tables(path, rows):
    """Plain `nvidia-smi -l 1`, with 8 GPUs and a process on each. A row is one GPU in one table."""
    noise, start = random.Random(1), datetime.datetime(2025, 1, 1)

    def any_table():
        used = [noise.randrange(20_000, 21_000) for _ in range(8)]
        gpus = [ShownGpu(f"{noise.randrange(85, 101)}%", f"{mib}MiB / 23034MiB") for mib in used]
        processes = [(gpu, 4000 + gpu, "C", "python", f"{mib - 9}MiB") for gpu, mib in enumerate(used)]
        return table(*gpus, date=None, processes=processes)

    tables = [any_table() for _ in range(1000)]
    with open(path, "w") as log:
        for second in range(rows // 8):
            log.write(f"{(start + datetime.timedelta(seconds=second)).ctime()}\n{noise.choice(tables)}")


def report(log, *flags):
    """Wall seconds, CPU seconds and peak MiB, with the process that reads ahead."""
    began = time.monotonic()
    process = subprocess.Popen([GPUTOP, "report", log, *flags], stdout=subprocess.DEVNULL)
    peak, parent = 0, psutil.Process(process.pid)
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        with contextlib.suppress(psutil.NoSuchProcess):
            peak = max(peak, sum(one.memory_info().rss for one in (parent, *parent.children())))
        time.sleep(0.2)
    _, status, usage = ended
    assert status == 0
    return (
        time.monotonic() - began,
        usage.ru_utime + usage.ru_stime,
        max(usage.ru_maxrss / 2**10, peak / 2**20),
    )


def record_node(path, rows):
    """8 GPUs and 32 processes."""
    with SCENES["node"]() as rig:
        write_recording(rig, path, rows // 8)


_WRITERS = {
    "log-1-gpu": lambda path, rows: write_log(path, rows, 1),
    "log-8-gpus": lambda path, rows: write_log(path, rows, 8),
    "shell-loop": lambda path, rows: write_log(path, rows, 1, _SHELL_LOOP),
    "dmon": lambda path, rows: write_log(path, rows, 1, _DMON),
    "table": write_tables,
    "recording": record_node,
}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.report", description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--only", choices=_WRITERS)
    parser.add_argument("--output", choices=("html", "csv"), default="html")
    args = parser.parse_args()
    print("Targets for 1,000,000 rows: 30 s, 150 MiB, a page under 10 MB; time linear, memory flat")
    for kind in [args.only] if args.only else _WRITERS:
        for rows in (args.rows // 10, args.rows):
            with tempfile.TemporaryDirectory() as folder:
                file, output = Path(folder, kind), Path(folder, "output")
                _WRITERS[kind](file, rows)
                wall_s, cpu_s, peak_mib = report(file, f"--{args.output}", output)
                print(
                    f"  {kind:11}{rows:>10,} rows {wall_s:6.1f} s ({cpu_s:4.1f} s of CPU) "
                    f"{peak_mib:4.0f} MiB, {args.output} {output.stat().st_size / 1e6:.1f} MB",
                    flush=True,
                )


if __name__ == "__main__":
    main()
