"""What judging costs, and how long `gputop status` takes beside `nvitop -1`."""

import gc
import shutil
import statistics
import subprocess
import sys
import time
import tracemalloc
from collections.abc import Iterator
from pathlib import Path

from gputop.analysis.analyser import Analyser
from gputop.model import Process, Snapshot, changed
from gputop.sources.demo import DemoSource
from tests.rig import GPUTOP, SCENES

_DAY_S = 86_400


def _stream(count: int, gpus: int, per_gpu: int, step_s: float = 1) -> Iterator[Snapshot]:
    """The demo's loads. Every process is a new object each time, one in four leaks, and all come and go."""
    demo = DemoSource(step_s)
    for number in range(count):
        snapshot = demo.sample_at(number * step_s)
        cards = []
        for index in range(gpus):
            processes = tuple(
                Process(1000 * ((number + 7 * k) // 200) + k, 1.0, "ml", "python a.py", memory_mib=mib)
                for k in range(per_gpu)
                for mib in [900 + (0 if k % 4 else number % 200)]
            )
            cards.append(
                changed(
                    snapshot.gpus[index % 8],
                    index=index,
                    uuid=f"GPU-{index}",
                    processes=processes,
                    processes_listed=bool(per_gpu),
                )
            )
        yield changed(snapshot, gpus=tuple(cards))


def _seconds_each(snapshots: Iterator[Snapshot]) -> float:
    analyser, times = Analyser(), []
    for snapshot in snapshots:
        began = time.process_time()
        analyser.add(snapshot)
        times.append(time.process_time() - began)
    return statistics.fmean(times)


def _growth_mib() -> float:
    analyser, sizes = Analyser(), []
    tracemalloc.start()
    for snapshot in _stream(7 * _DAY_S // 120 + 1, 8, 4, step_s=120):
        analyser.add(snapshot)
        if snapshot.monotonic_s in (_DAY_S, 7 * _DAY_S):
            gc.collect()
            sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    return (sizes[1] - sizes[0]) / 2**20


def _compare_status(nvitop: str, scene: str) -> None:
    times: dict[tuple[str, str], list[float]] = {(GPUTOP, "status"): [], (nvitop, "-1"): []}
    with SCENES[scene]() as rig:
        for command in 7 * list(times):
            began = time.monotonic()
            subprocess.run(command, env=rig.env, check=True, capture_output=True, stdin=subprocess.DEVNULL)
            times[command].append(time.monotonic() - began)
    ours, theirs = map(statistics.median, times.values())
    _show(f"status on `{scene}`", f"{ours:.2f} s, {ours / theirs:.2f} of nvitop -1", "2 of nvitop -1")


def _show(what: str, figure: str, target: str) -> None:
    print(f"{what:36}{figure:32}target: at most {target}", flush=True)


def main() -> None:
    _show("8 GPUs, 32 processes", f"{1e3 * _seconds_each(_stream(600, 8, 4)):.2f} ms a snapshot", "1 ms")
    _show(
        "16 GPUs, 1,024 processes", f"{1e3 * _seconds_each(_stream(200, 16, 64)):.2f} ms a snapshot", "6 ms"
    )
    _show("a log of 8 GPUs at 5 s", f"{1e6 / 8 * _seconds_each(_stream(5000, 8, 0, 5)):.1f} µs a row", "8 µs")
    _show("memory from day 1 to day 7", f"{_growth_mib():+.2f} MiB", "2 MiB")
    if nvitop := shutil.which("nvitop", path=Path(sys.executable).parent):
        for scene in ("node", "big"):
            _compare_status(nvitop, scene)
    else:
        print("To compare `gputop status` with it, install nvitop.")


if __name__ == "__main__":
    main()
