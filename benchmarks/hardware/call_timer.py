"""A script that runs gputop and times its calls into NVML, whichever module makes them.

python call_timer.py TIMES.json ARGUMENT...    gputop with these arguments, until Ctrl-C
python call_timer.py TIMES.json alone UUID     calls that it makes rarely, on other cards, or only in a batch
"""

import contextlib
import ctypes
import json
import math
import runpy
import sys
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import pynvml as nvml

from gputop.selection.cuda_order import ask_cuda
from gputop.sources.local.nvidia.calls import NvmlCalls
from gputop.sources.local.nvidia.driver import count_readable
from gputop.sources.local.nvidia.shares import ShareReader

_SECONDS: dict[str, list[tuple[float, float]]] = defaultdict(list)  # by call: on the clock, and of CPU
_find_function = ctypes.CDLL.__getitem__


class TimedFunction:
    """A C function that notes how long each call took."""

    def __init__(self, name: str, function: Any) -> None:
        vars(self).update(name=name, function=function)

    def __setattr__(self, key: str, value: object) -> None:
        setattr(vars(self)["function"], key, value)  # such as `restype`

    def __call__(self, *arguments: Any) -> Any:
        name, function = vars(self).values()
        if name == "nvmlDeviceGetFieldValues":  # its cost depends on the fields
            entries = getattr(arguments[2], "_obj", arguments[2])
            count = getattr(arguments[1], "value", arguments[1])
            name += f" {','.join(str(entry.fieldId) for entry in entries[:count])}"
        wall, cpu = time.perf_counter(), time.thread_time()
        result = function(*arguments)
        _SECONDS[name].append((time.perf_counter() - wall, time.thread_time() - cpu))
        return result


def find_timed_function(library: ctypes.CDLL, name: str) -> Any:
    function = _find_function(library, name)
    return TimedFunction(name, function) if name.startswith("nvml") else function


def call_each_alone(uuid: str) -> None:
    for _ in range(3):  # as after a driver reload, and beside a GPU that sleeps
        nvml.nvmlInitWithFlags(nvml.NVML_INIT_FLAG_NO_ATTACH)
        nvml.nvmlShutdown()
    nvml.nvmlInit()
    handle = nvml.nvmlDeviceGetHandleByUUID(uuid)
    shares = ShareReader(NvmlCalls(), handle, each_time=True)
    calls = (
        lambda: nvml.nvmlDeviceGetTotalEnergyConsumption(handle),
        lambda: nvml.nvmlDeviceGetFieldValues(handle, [nvml.NVML_FI_DEV_TOTAL_ENERGY_CONSUMPTION]),
        lambda: nvml.nvmlDeviceGetFieldValues(handle, [nvml.NVML_FI_DEV_GET_GPU_RECOVERY_ACTION]),
        lambda: shares.by_newer_call(int((time.time() - 1) * 1e6)),
    )
    for call in calls * 5:
        with contextlib.suppress(nvml.NVMLError):
            call()
        time.sleep(0.1)  # or the driver might answer one from what it read for the one before
    for name, ask in (("CUDA's order", lambda: ask_cuda(None)), ("readable GPUs", count_readable)):
        began = time.perf_counter()
        outcome = "" if ask() else ", which failed"
        _SECONDS[f"a child process for {name}{outcome}"].append((time.perf_counter() - began, math.nan))


if __name__ == "__main__":
    output = Path(sys.argv.pop(1))
    ctypes.CDLL.__getitem__ = find_timed_function  # type: ignore[method-assign]
    try:
        if sys.argv[1] == "alone":
            call_each_alone(sys.argv[2])
        else:
            runpy.run_module("gputop", run_name="__main__")
    finally:
        output.write_text(json.dumps(dict(_SECONDS)))
