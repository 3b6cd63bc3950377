"""What Slurm's files on this host say: whether it is set up, and how it numbers the GPUs."""

import glob
import os
import re
from collections.abc import Iterator, Sequence

from gputop.model import Gpu
from gputop.sources.local.pci import read_text

_FOLDERS = ("/etc/slurm", "/etc/slurm-llnl", "/run/slurm/conf")  # the last is a configless node's
_DRIVERS_GPUS = "/proc/driver/nvidia/gpus"  # by PCI address. It also lists those that a cgroup hides
_LIST_ITEM = re.compile(r"(?:\[[^\]]*\]|[^,])+")
_RANGES = re.compile(r"\[(\d+(?:-\d+)?(?:,\d+(?:-\d+)?)*)\]")


def configuration_folder() -> str | None:
    """The folder of slurm.conf, or None where Slurm is not set up. Its commands would then search DNS."""
    if named := os.environ.get("SLURM_CONF"):
        return os.path.dirname(os.path.abspath(named)) if os.path.isfile(named) else None
    programs = (os.path.join(folder, "scontrol") for folder in os.get_exec_path())
    own_builds = (os.path.realpath(f"{path}/../../etc") for path in programs if os.path.isfile(path))
    return next((one for one in (*_FOLDERS, *own_builds) if os.path.isfile(f"{one}/slurm.conf")), None)


def expand(text: str) -> Iterator[str]:
    """The items of one of Slurm's lists, such as `gpu[01-04,9],other`."""
    for item in _LIST_ITEM.findall(text):
        if not (found := _RANGES.search(item)):
            yield item
            continue
        for span in found[1].split(","):
            first, _, last = span.partition("-")
            for number in range(int(first), int(last or first) + 1):
                yield from expand(f"{item[: found.start()]}{number:0{len(first)}}{item[found.end() :]}")


def device_order(node: str) -> list[int]:
    """The minor numbers of a node's GPUs, in the order in which Slurm counts them. Empty if unknown."""
    files: list[str] = []
    detection = ""
    for line in _gres_lines():
        if node in expand(line.get("nodename", node)):
            if "nodename" in line or not detection:
                detection = line.get("autodetect", detection)
            if line.get("name", "").lower() == "gpu":
                files += expand(line.get("file", ""))
    listed = [int(found[1]) for file in files if (found := re.search(r"nvidia(\d+)$", file))]
    if detection.lower() != "nvml":
        return listed
    # Slurm sorts the GPUs that it has detected by their PCI addresses.
    return [minor for minor in _minors_by_address() if minor in listed or not listed] or listed


def slurm_numbers(gpus: Sequence[Gpu], order: Sequence[int]) -> dict[int, Gpu]:
    """The GPUs by Slurm's numbers for them, given `device_order`. A lost GPU has only its index to go by."""
    by_minor = {gpu.index: gpu for gpu in gpus if gpu.minor_number is None}
    by_minor |= {gpu.minor_number: gpu for gpu in gpus if gpu.minor_number is not None}
    if not order:
        return by_minor
    return {number: by_minor[minor] for number, minor in enumerate(order) if minor in by_minor}


def _gres_lines() -> list[dict[str, str]]:
    if (folder := configuration_folder()) is None:
        return []
    try:
        with open(f"{folder}/gres.conf", errors="replace") as file:
            text = file.read().replace("\\\n", "")
    except OSError:
        return []
    lines = (re.findall(r'(\w+)\s*=\s*"?([^\s"]+)', line.partition("#")[0]) for line in text.splitlines())
    return [{key.lower(): value for key, value in line} for line in lines]


def _minors_by_address() -> list[int]:
    texts = (read_text(path) or "" for path in sorted(glob.glob(f"{_DRIVERS_GPUS}/*/information")))
    return [int(found[1]) for text in texts if (found := re.search(r"Device Minor:\s*(\d+)", text))]
