"""What the kernel's ROCm driver says. Anyone may read its files. Opening /dev/kfd would list us."""

import os
import re
from typing import NamedTuple

from gputop.sources.local import pci

_PROPERTY = re.compile(r"^(\w+) (\d{1,20})$", re.MULTILINE)


class RocmNode(NamedTuple):
    """A GPU as ROCm sees it. A partitioned card has several."""

    number: int  # in ROCR_VISIBLE_DEVICES
    gpu_id: int
    bus: str  # its PCI address without the function, whose place a partition's number takes


def _root() -> str:
    return f"{pci.SYSFS}/class/kfd/kfd"


def rocm_nodes() -> list[RocmNode] | None:
    """The GPUs that ROCm would show us, without those that a cgroup hides. None without its driver."""
    folder = f"{_root()}/topology/nodes"
    if not (names := [name for name in pci.names_in(folder) if name.isdecimal()]):
        return None
    nodes: list[RocmNode] = []
    for name in sorted(names, key=int):
        facts = dict(_PROPERTY.findall(pci.read_text(f"{folder}/{name}/properties") or ""))
        if (gpu_id := pci.read_number(f"{folder}/{name}/gpu_id")) and "location_id" in facts:  # a CPU has 0
            place = int(facts["location_id"])
            bus = f"{int(facts.get('domain', 0)):04x}:{place >> 8 & 0xFF:02x}:{place >> 3 & 0x1F:02x}"
            nodes.append(RocmNode(len(nodes), gpu_id, bus))
    return nodes


def rocm_memory(gpu_ids: list[int]) -> dict[int, int]:
    """Every ROCm process, with the bytes that it holds on these GPUs. The PIDs are the host's."""
    folder = f"{_root()}/proc"
    return {
        int(name): sum(max(pci.read_number(f"{folder}/{name}/vram_{gpu}") or 0, 0) for gpu in gpu_ids)
        for name in pci.names_in(folder)
        if name.isdecimal()
    }


def is_readable() -> bool:
    """False if there may be ROCm processes that we cannot list."""
    folder = f"{_root()}/proc"
    return not os.path.exists(folder) or os.access(folder, os.R_OK | os.X_OK)
