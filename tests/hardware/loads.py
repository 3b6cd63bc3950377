"""A stand-in for a Python with PyTorch. It runs the real workloads.py, whose loads then steer the rig."""

import ctypes
import json
import os
import runpy
import signal
import sys
import time
from unittest import mock

KEYS = ("util", "sm", "tensor", "dram", "mem_util", "load_w", "pcie_mibs")
# As an H200 read them. Memory and PCIe traffic, and all of `requests`, are made up.
READINGS = {
    "train": (97, 87, 32, 36, 45, 689, 20),
    "matmul": (96, 92, 89, 16, 20, 693, 0),
    "decode": (96, 79, 3, 77, 85, 568, 20),
    "arithmetic": (100, 100, 0, 0, 0, 260, 0),
    "starved": (25, 21, 8, 9, 11, 271, 5),
    "requests": (10, 9, 9, 2, 2, 185, 0),
    "launches": (31, 0, 0, 0, 0, 126, 100),
    "upload": (100, 0, 0, 1, 1, 134, 50000),
    "spin-one-thread": (100, 1, 0, 0, 0, 125, 0),
    "spin-24-sms": (100, 18, 0, 0, 0, 135, 0),
    "spin-on-host": (100, 18, 0, 0, 0, 126, 0),
    "spin-every-sm": (100, 100, 0, 0, 0, 144, 0),
    "parked": (0, 0, 0, 0, 0, 126, 0),
}
# With {"train": "parked"}, training reads as if nothing ran.
SWAPS = json.loads(os.environ.get("LOADS_READ_AS", "{}"))

driver = ctypes.CDLL("libnvidia-ml.so.1")
driver.rig_attach(os.environ["NVRIG_STATE"].encode())
GPU = int(os.environ["CUDA_VISIBLE_DEVICES"][-12:], 16)  # a rig's UUID ends with the GPU's number


def steer(readings, mib):
    driver.rig_process(GPU, os.getpid(), 1 if mib else 0, ctypes.c_double(mib), readings[0], -1)
    for key, value in zip(KEYS, readings, strict=True):
        driver.rig_set(GPU, key.encode(), ctypes.c_double(value))


def load(name):
    def prepare(seconds):
        steer(READINGS[SWAPS.get(name, name)], 4321)
        return lambda: time.sleep(0.02)

    return prepare


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.modules["torch"] = mock.Mock()
    del sys.argv[0]
    workloads = runpy.run_path(sys.argv[0])
    workloads["LOADS"].update({name: load(name) for name in workloads["LOADS"]})
    try:
        workloads["main"]()
    finally:
        steer([0] * len(KEYS), 0)
