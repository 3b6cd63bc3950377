"""Feeds an Analyser with made-up readings, on a made-up clock."""

import itertools

from gputop.analysis.analyser import Analyser
from gputop.analysis.summariser import Summariser
from gputop.model import Gpu, Process, Snapshot

EPOCH = 1_766_000_000.0
JOB = Process(100, 1.0, "ml", "/opt/bin/python train.py", "compute", memory_mib=60_000)
H100 = dict(
    uuid="GPU-0",
    name="NVIDIA H100 80GB HBM3",
    power_limit_w=700,
    clock_mhz=1980,
    clock_max_mhz=1980,
    throttle_reasons=(),
    temperature_c=60,
    memory_used_mib=60_000,
    memory_total_mib=81_559,
    processes=(JOB,),
    processes_listed=True,
)


def load(utilization, traffic, sm, tensor, dram, watts, **more):
    names = (
        "utilization",
        "memory_utilization",
        "sm_activity",
        "tensor_activity",
        "dram_activity",
        "power_w",
    )
    return dict(zip(names, (utilization, traffic, sm, tensor, dram, watts), strict=True)) | more


TRAINING = load(96, 48, 86, 52, 41, 616)
STARVED = load(24, 9, 19, 10, 8, 210)
HUNG = load(100, 0, 6, 0, 0, 133)
IDLE = load(0, 0, 0, 0, 0, 72)
EMPTY = IDLE | dict(memory_used_mib=0, processes=())

# Means of steady loads, as an H200 reported them, with the state that each must have. The memory
# traffic of matmul and starved was not kept, so it is in the proportion to DRAM activity that train had.
H200 = dict(name="NVIDIA H200")
H200_LOADS = {
    "train": (load(97, 47, 87, 32, 36, 689), "busy"),
    "matmul": (load(96, 20, 92, 89, 16, 693), "busy"),
    "decode": (load(96, 97, 79, 3, 77, 567), "busy"),
    "arithmetic": (load(100, 0, 100, 0, 0, 260), "busy"),
    "starved": (load(25, 12, 21, 8, 9, 271), "light"),
    "launches": (load(31, 0, 0, 0, 0, 126, pcie_rx_mib_s=260), "light"),
    "upload": (load(99, 2, 0, 0, 1.1, 133, pcie_rx_mib_s=56_300), "light"),
    "spin-one-thread": (load(100, 0, 0.8, 0, 0, 125), "stalled"),
    "spin-24-sms": (load(100, 0, 18.2, 0, 0, 135), "stalled"),
    "spin-on-host": (load(100, 0, 18.2, 0, 0, 126, pcie_rx_mib_s=43), "stalled"),
    "spin-every-sm": (load(100, 0, 100, 0, 0, 144), "stalled"),
    "parked": (load(0, 0, 0, 0, 0, 126), "parked"),
}

# What each kind of source leaves unknown.
NO_GPM = dict.fromkeys(("sm_activity", "tensor_activity", "dram_activity"))
_NO_LIST = dict(processes=(), processes_listed=False, throttle_reasons=None, clock_max_mhz=None)
LOG = NO_GPM | _NO_LIST
DCGM = _NO_LIST | dict(sm_activity=None, power_limit_w=None)


class Feed:
    def __init__(self, interval=1.0, hidden=None):
        self.analyser, self.summariser = Analyser(), Summariser()
        self.interval, self.hidden = interval, hidden or {}
        self.now = self.clock_error = 0.0
        self.seen, self.events = [], []

    def add(self, readings, seconds=0):
        """Holds these readings for at least one sample, and returns the last GPU."""
        for _ in range(max(1, round(seconds / self.interval))):
            gpu = (
                Gpu(0, "GPU-0", **readings)
                if "error" in readings
                else Gpu(0, **H100 | readings | self.hidden)
            )
            time = EPOCH + self.now + self.clock_error
            raw = Snapshot("node", time, monotonic_s=self.now, interval_s=self.interval, gpus=(gpu,))
            self.snapshot = self.analyser.add(raw)
            self.summariser.add(self.snapshot)
            self.seen += self.snapshot.gpus
            self.events += self.snapshot.events
            self.now += self.interval
        return self.seen[-1]

    @property
    def states(self):
        """Each state that it passed through."""
        return [state for state, _ in itertools.groupby(gpu.state for gpu in self.seen)]

    @property
    def summary(self):
        return self.summariser.summary().gpus[0]

    @property
    def age(self):
        return self.snapshot.time - self.seen[-1].state_since

    def texts(self, *kinds):
        return [event.text for event in self.events if event.kind in kinds]
