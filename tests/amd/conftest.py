"""Small sysfs trees of made-up AMD cards, and processes with made-up DRM files."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from gputop.sources.local import LocalSource, pci
from gputop.sources.local.amd import search
from gputop.sources.local.proc import procfs
from tests import starts
from tests.helpers import PATIENCE_S

MIB = 2**20
H = "hwmon/hwmon3/"
RADEON = {
    "vendor": "0x1002",
    "class": "0x030000",
    "product_name": "Radeon RX Test",
    "power/runtime_status": "active",
    "gpu_busy_percent": 0,
    "mem_busy_percent": 0,
    "mem_info_vram_used": 100 * MIB,
    "mem_info_vram_total": 16384 * MIB,
    "mem_info_gtt_used": 20 * MIB,
    "mem_info_gtt_total": 8000 * MIB,
    "pp_dpm_sclk": "S: 19Mhz\n1: 700Mhz *\n2: 2400MHz",
    "pp_dpm_pcie": "0: 2.5GT/s, x1 81Mhz\n1: 8.0GT/s, x8 306Mhz *",
    "current_link_speed": "16.0 GT/s PCIe",
    "current_link_width": 16,
    "ras/umc_err_count": "ue: 0\nce: 3",
    "ras/gfx_err_count": "ue: 0\nce: 2",
    H + "power1_average": 30_500_000,
    H + "power1_cap": 250_000_000,
    H + "freq1_input": 700_080_000,
    H + "freq2_input": 1_000_000_000,
    H + "pwm1": 51,
    **{
        f"{H}temp{number}_{part}": value
        for number, values in enumerate((("edge", 45_000, 100_000), ("junction", 50_000, 110_000)), 1)
        for part, value in zip(("label", "input", "crit"), values, strict=True)
    },
    H + "temp3_label": "mem",
    H + "temp3_input": 60_000,
}
APU = {H + "in1_label": "vddnb", "product_name": "Radeon Graphics", "mem_info_vram_total": 512 * MIB}
# The command, with its view of sysfs moved.
_MAIN = """
import sys
from gputop.sources.local import pci
pci.SYSFS = sys.argv.pop(1)
from gputop.commands import main
sys.exit(main())
"""


def write(folder, files):
    """None removes a file. Each is replaced in one step, as a reader may be at work."""
    for name, value in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if value is None:
            path.unlink(missing_ok=True)
        else:
            (draft := folder / "draft").write_text(f"{value}\n")
            draft.replace(path)


class Sysfs:
    def __init__(self, root):
        self.root = root

    def card(self, number, bus, files=None):
        folder = self.root / f"bus/pci/devices/0000:{bus:02x}:00.0"
        uevent = f"DRIVER=amdgpu\nPCI_ID=1002:FFF0\nPCI_SLOT_NAME={folder.name}"
        write(folder, RADEON | {"uevent": uevent} | (files or {}))
        for name in (f"card{number}", f"card{number}-DP-1"):
            (card := self.root / "class/drm" / name).mkdir(parents=True, exist_ok=True)
            (card / "device").symlink_to(folder)
        return folder

    def nvidia_on_the_bus(self):
        write(self.root / "bus/pci/devices/0000:18:00.0", {"vendor": "0x10de", "class": "0x030200"})

    def rocm(self, *buses):
        """KFD's nodes, after the CPU's. A GPU's ID is 1000 more than its node's number."""
        for number, bus in enumerate((0, *buses)):
            facts = {"gpu_id": bus and 1000 + number, "properties": f"location_id {bus << 8}\ndomain 0"}
            write(self.root / f"class/kfd/kfd/topology/nodes/{number}", facts)

    def rocm_process(self, pid, **mib):
        write(self.root / f"class/kfd/kfd/proc/{pid}", {name: size * MIB for name, size in mib.items()})

    def command(self, *words):
        return [sys.executable, "-c", _MAIN, str(self.root), *map(str, words)]

    def gputop(self, *words, rig=None, **variables):
        env = (rig.env if rig else dict(os.environ)) | variables
        return starts.run(self.command(*words), env)


@pytest.fixture
def sysfs(tmp_path, monkeypatch):
    monkeypatch.setattr(pci, "SYSFS", str(tmp_path / "sys"))
    for name in ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)
    return Sysfs(tmp_path / "sys")


@pytest.fixture
def watch(sysfs, cleanup):
    """Starts a source in this process, where the NVIDIA driver is not loaded."""
    return lambda **options: cleanup.enter_context(LocalSource(**options))


class Proc:
    """Real processes, whose fd and fdinfo folders the search finds under `root`. Others have no files."""

    def __init__(self, root, cleanup):
        self.root, self._cleanup = root, cleanup
        self.pids, self.searched, self.denied = {1}, [], set()

    def start(self, name):
        process = self._cleanup.enter_context(
            subprocess.Popen([name], executable="cat", stdin=subprocess.PIPE)
        )
        self.pids.add(process.pid)
        return process.pid

    def opens(self, pid, descriptor, client, bus=3, **keys):
        lines = {"driver": "amdgpu", "pdev": f"0000:{bus:02x}:00.0", "client_id": client, **keys}
        text = "\n".join(f"drm-{key.replace('_', '-')}:\t{value}" for key, value in lines.items())
        write(self.root / str(pid), {f"fdinfo/{descriptor}": "pos:\t0\n" + text})
        (link := self.root / f"{pid}/fd/{descriptor}").parent.mkdir(exist_ok=True)
        if not link.is_symlink():
            link.symlink_to("/dev/dri/renderD128")

    def listdir(self, folder):
        self.searched.append(pid := int(Path(folder).parent.name))
        if pid in self.denied:
            raise PermissionError
        return os.listdir(self._moved(folder))

    def readlink(self, path):
        return os.readlink(self._moved(path))

    def _moved(self, path):
        return path.replace("/proc", str(self.root), 1)


@pytest.fixture
def proc(tmp_path, cleanup, monkeypatch):
    fake, real_read = Proc(tmp_path / "proc", cleanup), procfs.read

    def read(pid, name):
        if not name.startswith("fdinfo/"):
            return real_read(pid, name)
        return path.read_bytes() if (path := fake.root / str(pid) / name).exists() else None

    monkeypatch.setattr(search, "os", fake)
    monkeypatch.setattr(search, "_SHORTEST_PAUSE_S", 0)
    monkeypatch.setattr(search, "_WAIT_S", PATIENCE_S)
    monkeypatch.setattr(search, "_FIRST_WAIT_S", PATIENCE_S)
    monkeypatch.setattr(procfs, "read", read)
    monkeypatch.setattr(procfs, "pids", lambda: set(fake.pids))
    monkeypatch.setattr(procfs, "in_pid_namespace", lambda: False)
    return fake
