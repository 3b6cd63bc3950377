"""A machine with pretend NVIDIA GPUs, for any program that loads libnvidia-ml.so.1."""

from __future__ import annotations

import ctypes
import fcntl
import hashlib
import os
import re
import shutil
import subprocess
import tempfile
from importlib.metadata import files
from pathlib import Path
from typing import Any, NamedTuple

HERE = Path(__file__).resolve().parent
COMPUTE, GRAPHICS, MPS = 1, 2, 4
NOT_SUPPORTED, NO_PERMISSION, DRIVER_NOT_LOADED, GPU_IS_LOST = 3, 4, 9, 15
VERSION_MISMATCH, UNKNOWN, SEGFAULT = 18, 999, -1
ALL = -1


def _card(name: str, arch: int, cc: float, **keys: float) -> dict[str, Any]:
    major, minor = divmod(round(cc * 10), 10)
    return {
        "name": name,
        "arch": arch,
        "cc_major": major,
        "cc_minor": minor,
        "has_energy": 1,
        "temp": 33,
        "clock_bound": 0.6,
        "limit_w": keys["default_limit_w"],
        **keys,
    }


CARDS = {
    "h100": _card(
        "NVIDIA H100 80GB HBM3",
        9,
        9.0,
        total_mib=81559,
        reserved_mib=480,
        has_gpm=1,
        has_ecc=1,
        nvlinks=18,
        idle_w=72,
        default_limit_w=700,
        min_limit_w=200,
        min_mhz=345,
        max_mhz=1980,
        mem_mhz=2619,
    ),
    "a100": _card(
        "NVIDIA A100-SXM4-80GB",
        7,
        8.0,
        total_mib=81920,
        reserved_mib=767,
        has_ecc=1,
        nvlinks=12,
        idle_w=62,
        default_limit_w=400,
        min_limit_w=100,
        min_mhz=210,
        max_mhz=1410,
        mem_mhz=1593,
    ),
    "rtx4090": _card(
        "NVIDIA GeForce RTX 4090",
        8,
        8.9,
        total_mib=24564,
        reserved_mib=347,
        has_fan=1,
        idle_w=21,
        default_limit_w=450,
        min_limit_w=150,
        min_mhz=210,
        max_mhz=3105,
        mem_mhz=10501,
    ),
    "gtx1080": _card(
        "NVIDIA GeForce GTX 1080",
        4,
        6.1,
        total_mib=8192,
        has_fan=1,
        has_energy=0,
        idle_w=9,
        default_limit_w=180,
        min_limit_w=90,
        min_mhz=141,
        max_mhz=1911,
        mem_mhz=5005,
    ),
    "gb10": _card(
        "NVIDIA GB10", 10, 12.1, unified=1, idle_w=5, default_limit_w=140, min_mhz=213, max_mhz=3003
    ),
}

# "power" is the draw at the top clock, as a share of the card's default limit.
LOADS: dict[str, dict[str, float]] = {
    "idle": dict(
        util=0, mem_util=0, sm=0, occupancy=0, tensor=0, dram=0, power=0, temp=33, pcie_mibs=0, nvlink_mibs=0
    ),
    "train": dict(
        util=96,
        mem_util=48,
        sm=86,
        occupancy=31,
        tensor=52,
        dram=41,
        power=0.88,
        temp=68,
        pcie_mibs=420,
        nvlink_mibs=21000,
    ),
    "decode": dict(
        util=93,
        mem_util=78,
        sm=62,
        occupancy=18,
        tensor=9,
        dram=71,
        power=0.58,
        temp=57,
        pcie_mibs=35,
        nvlink_mibs=0,
    ),
    "starved": dict(
        util=24,
        mem_util=9,
        sm=19,
        occupancy=8,
        tensor=10,
        dram=8,
        power=0.3,
        temp=44,
        pcie_mibs=900,
        nvlink_mibs=0,
    ),
    "hung": dict(
        util=100,
        mem_util=0,
        sm=6,
        occupancy=1,
        tensor=0,
        dram=0,
        power=0.19,
        temp=39,
        pcie_mibs=0,
        nvlink_mibs=0,
    ),
}


class Write(NamedTuple):
    """One setting that the driver accepted."""

    at: float
    pid: int
    gpu: int
    what: str  # lock, unlock, mem-lock, mem-unlock or limit
    low: int
    high: int


def build(branch: int = 580) -> Path:
    """Compiles the library once per source version and returns its folder."""
    source = HERE / "driver.c"
    digest = hashlib.sha256(source.read_bytes()).hexdigest()[:12]
    folder = Path(tempfile.gettempdir()) / f"gputop-rig-{digest}-{branch}"
    library = folder / "libnvidia-ml.so.1"
    if not library.exists():
        folder.mkdir(exist_ok=True)
        with (folder / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # pytest's workers all ask at once
            if not library.exists():
                _compile(source, branch, library)
    return folder


def _compile(source: Path, branch: int, library: Path) -> None:
    header = next(f.locate() for f in files("nvidia-nvml-dev") or () if f.name == "nvml.h")
    # A current driver exports every symbol; those not modelled answer NOT_SUPPORTED.
    names = {
        470: {"nvmlDeviceGetDriverModel"},
        535: {"nvmlDeviceGetDriverModel", "nvmlDeviceGetConfComputeMemSizeInfo"},
        580: set(re.findall(r"DECLDIR\s+(nvml\w+)", Path(header).read_text())),
    }[branch]
    rest = library.with_name("rest.c")
    rest.write_text("".join(f"__attribute__((weak)) int {n}(void) {{ return 3; }}\n" for n in names))
    built = library.with_name("building")
    subprocess.run(
        [
            "cc",
            "-shared",
            "-fPIC",
            "-O2",
            "-w",
            f"-I{Path(header).parent}",
            f"-DBRANCH={branch}",
            "-Wl,-soname,libnvidia-ml.so.1",
            source,
            rest,
            "-o",
            built,
            "-lm",
            "-lpthread",
        ],
        check=True,
    )
    built.rename(library)


class Rig:
    """Pretend GPUs. Start programs with `env`; change the machine while they run."""

    def __init__(self, *cards: str, branch: int = 580, jitter: float = 0.0) -> None:
        library = build(branch)
        self.folder = Path(tempfile.mkdtemp(prefix="nvrig-"))
        self.folder.chmod(0o777)
        state = self.folder / "state"
        self._log = self.folder / "state.log"
        # A private copy, so that several rigs can live in one process.
        self._lib = ctypes.CDLL(shutil.copy(library / "libnvidia-ml.so.1", self.folder / "steer.so"))
        self._lib.rig_get.restype = ctypes.c_double
        self._lib.rig_create(bytes(state))
        self._log.touch()
        for path in (state, self._log):
            path.chmod(0o666)
        self._children: list[subprocess.Popen[bytes]] = []
        self._pipe = os.pipe()  # spawned processes sleep on this, and end when it closes
        self.env = {
            **os.environ,
            "NVRIG_STATE": str(state),
            "LD_LIBRARY_PATH": str(library),
            "GPUTOP_RUNTIME_DIR": str(self.folder / "run"),
        }
        self.count = len(cards)
        self.set(ALL, gpus=len(cards), write_ms=15)
        for gpu, card in enumerate(cards):
            keys = dict(CARDS[card])
            self.name(gpu, keys.pop("name").encode())
            self.set(gpu, **keys, jitter=jitter)

    def set(self, gpu: int, **keys: float) -> None:
        """Sets GPU_KEYS of one GPU, or HOST_KEYS when `gpu` is ALL (see driver.c)."""
        for key, value in keys.items():
            if self._lib.rig_set(gpu, key.encode(), ctypes.c_double(value)):
                raise KeyError(key)

    def name(self, gpu: int, name: bytes) -> None:
        self._lib.rig_name(gpu, name)

    def get(self, gpu: int, key: str) -> float:
        """Reads a key, or the true `watts` or `mhz`."""
        return float(self._lib.rig_get(gpu, key.encode()))

    def load(self, gpu: int, load: str) -> None:
        keys = dict(LOADS[load])
        self.set(gpu, load_w=keys.pop("power") * self.get(gpu, "default_limit_w"), **keys)

    def spawn(self, command: str | bytes, uid: int | None = None, **env: str) -> int:
        """Starts a sleeping process whose command line reads `command`."""
        child = subprocess.Popen(
            [command],
            executable=shutil.which("cat"),
            env=env,
            user=uid,
            stdin=self._pipe[0],
            stdout=subprocess.DEVNULL,
        )
        self._children.append(child)
        return child.pid

    def process(
        self, gpu: int, pid: int, mib: float, sm: int = 0, kinds: int = COMPUTE, mig: int = -1
    ) -> None:
        """Lists `pid` on a GPU, or updates it; `kinds=0` removes it."""
        self._lib.rig_process(gpu, pid, kinds, ctypes.c_double(mib), sm, mig)

    def reap(self) -> None:
        """Takes spawned processes that have ended off the GPUs."""
        for child in self._children:
            if child.poll() is not None:
                for gpu in range(self.count):
                    self.process(gpu, child.pid, 0, kinds=0)

    def fault(self, gpu: int = ALL, calls: str = "nvml", code: int = 0, delay_ms: float = 0) -> None:
        """Makes the calls whose names start with `calls` wait, then fail with `code`."""
        self._lib.rig_fault(gpu, calls.encode(), code, ctypes.c_double(delay_ms))

    def heal(self) -> None:
        self._lib.rig_heal()

    def xid(self, gpu: int, code: int) -> None:
        self.set(gpu, xid=code, xid_count=self.get(gpu, "xid_count") + 1)

    def writes(self) -> list[Write]:
        rows = (line.split() for line in self._log.read_text().splitlines())
        return [Write(float(t), int(p), int(g), w, int(a), int(b)) for t, p, g, w, a, b in rows]

    def __enter__(self) -> Rig:
        return self

    def __exit__(self, *_: object) -> None:
        for child in self._children:
            child.kill()
        for child in self._children:
            child.wait()
        for end in self._pipe:
            os.close(end)
        shutil.rmtree(self.folder, ignore_errors=True)
