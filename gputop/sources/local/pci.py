"""What the kernel says about a PCI device. Reading any of this leaves a sleeping card asleep."""

import contextlib
import functools
import os

from gputop.formatting.text import clean

SYSFS = "/sys"
_ID_LISTS = ("/usr/share/misc/pci.ids", "/usr/share/hwdata/pci.ids", "/usr/share/pci.ids")
_LONGEST_FILE = 8192


def read_text(path: str) -> str | None:
    """A small kernel file, without padding. None if it is missing, unreadable or empty."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read(_LONGEST_FILE).decode(errors="replace").replace("\0", "").strip() or None
    except OSError:
        return None


def read_number(path: str) -> int | None:
    """A file that holds one whole number, in decimal or as 0x..."""
    text = read_text(path) or ""
    try:
        number = int(text, 16 if text.startswith("0x") else 10)
    except ValueError:
        return None
    return number if abs(number) < 2**63 else None  # a driver gives all ones for unknown


def names_in(folder: str) -> list[str]:
    """A folder's entries, sorted. Empty if it cannot be read."""
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def is_gpu(device: str) -> bool:
    """Whether a device's folder is a display controller's, and not that of a card's sound or a switch."""
    return (read_number(f"{device}/class") or 0) >> 16 == 0x03


def count_gpus(vendor: int) -> int:
    """How many of a vendor's GPUs are on the bus, with or without a driver."""
    folders = (f"{SYSFS}/bus/pci/devices/{name}" for name in names_in(f"{SYSFS}/bus/pci/devices"))
    return sum(read_number(f"{folder}/vendor") == vendor and is_gpu(folder) for folder in folders)


def is_suspended(device: str) -> bool:
    return read_text(f"{device}/power/runtime_status") in ("suspended", "suspending")


@functools.cache
def listed_name(vendor: int | None, device: int | None) -> str | None:
    """A model's name in the system's pci.ids, without the chip's where it has both."""
    if vendor is None or device is None:
        return None
    for path in _ID_LISTS:
        with contextlib.suppress(OSError), open(path, encoding="utf-8", errors="replace") as lines:
            for line in lines:
                if line.startswith(f"{vendor:04x} "):
                    break
            for line in lines:
                if line.startswith(f"\t{device:04x} "):
                    return clean(line[5:].strip().rpartition("[")[2].rstrip("]"))
                if line[0] not in "\t#\n":  # the next vendor
                    break
    return None
