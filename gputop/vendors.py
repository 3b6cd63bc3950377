"""What gputop supports on each vendor's GPUs. Code outside a back end asks this table, never a name."""

from collections.abc import Iterable
from typing import NamedTuple

from gputop.errors import GputopError
from gputop.model import Gpu


class Vendor(NamedTuple):
    """One maker of GPUs. `name` is what `Gpu.vendor` and --vendor hold."""

    name: str
    label: str
    pci_id: int = 0
    variable: str = ""  # confines a program to some GPUs
    inner_variables: tuple[str, ...] = ()  # the first that is set narrows those further, by number
    runtime: str = ""  # what its compute programs run on
    has_cuda: bool = False  # CUDA numbers its GPUs; otherwise `Gpu.runtime_numbers` does
    can_be_changed: bool = False
    stalls_are_known: bool = False  # the thresholds for `stalled` have been tried on it
    keeps_listing: bool = False  # even a list that is incomplete drops a process only when it has left


NVIDIA = Vendor(
    "nvidia",
    "NVIDIA",
    0x10DE,
    "CUDA_VISIBLE_DEVICES",
    runtime="CUDA",
    has_cuda=True,
    can_be_changed=True,
    stalls_are_known=True,
)
AMD = Vendor(
    "amd",
    "AMD",
    0x1002,
    "ROCR_VISIBLE_DEVICES",
    ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"),
    runtime="ROCm",
    keeps_listing=True,
)
VENDORS = {vendor.name: vendor for vendor in (NVIDIA, AMD)}  # in the order in which their GPUs are numbered
AUTO, ALL = "auto", "all"
CHOICES = (AUTO, *VENDORS, ALL)


def vendor_of(gpu: Gpu) -> Vendor:
    """A vendor that only a newer release knows supports nothing."""
    return VENDORS.get(gpu.vendor) or Vendor(gpu.vendor, gpu.vendor)


def by_vendor(gpus: Iterable[Gpu]) -> dict[Vendor, list[Gpu]]:
    groups: dict[Vendor, list[Gpu]] = {}
    for gpu in gpus:
        groups.setdefault(vendor_of(gpu), []).append(gpu)
    return groups


def lists_only_some(gpu: Gpu) -> bool:
    """Whether it was read, but other users' processes are hidden from us."""
    return not gpu.processes_listed and gpu.utilization is not None and vendor_of(gpu).keeps_listing


def why_unchangeable(gpus: Iterable[Gpu]) -> str | None:
    """A sentence about the first GPU whose clocks and power limit gputop cannot set."""
    for gpu in gpus:
        if not (vendor := vendor_of(gpu)).can_be_changed:
            return f"GPU {gpu.index} cannot be changed: {vendor.label} GPUs are read-only in gputop."
    return None


def check_changeable(gpus: Iterable[Gpu]) -> None:
    if sentence := why_unchangeable(gpus):
        raise GputopError(sentence)
