"""What the driver's Xid errors mean, after NVIDIA's catalogue."""

from typing import NamedTuple


class _Xid(NamedTuple):
    meaning: str
    action: str
    hardware: bool = False  # the card, its firmware or its driver is at fault, and not a program


_RESET = "Reset the GPU"
_NVLINK = _Xid("NVLink error", "Check the links", True)
_XIDS = {
    13: _Xid("graphics engine exception", "Debug the program"),
    31: _Xid("a program used a bad memory address", "Debug it"),
    43: _Xid("a program's GPU work was halted", "Restart it"),
    45: _Xid("a program's GPU work was cleaned up", "Look for an earlier Xid"),
    48: _Xid("uncorrectable ECC error", _RESET, True),
    62: _Xid("a microcontroller halted", _RESET, True),
    63: _Xid("a bad memory row was set aside", "Watch for more"),
    64: _Xid("bad memory could not be set aside", _RESET, True),
    74: _NVLINK,
    79: _Xid("the GPU fell off the bus", "Restart the machine", True),
    92: _Xid("many corrected ECC errors", "Watch for more"),
    94: _Xid("memory error in one program", "Restart the program", True),
    95: _Xid("uncontained memory error", _RESET, True),
    109: _Xid("context switch timeout", _RESET, True),
    119: _Xid("GSP firmware timeout", _RESET, True),
    120: _Xid("GSP firmware error", _RESET, True),
    140: _Xid("unrecovered ECC error", _RESET, True),
    **dict.fromkeys(range(144, 151), _NVLINK),
    154: _Xid("the advised recovery has changed", "Look for an earlier Xid"),
}
_UNLISTED = _Xid("a driver error", "See the kernel log and NVIDIA's Xid catalogue")


def describe_xid(number: int) -> str:
    xid = _XIDS.get(number, _UNLISTED)
    return f"Xid {number}: {xid.meaning}. {xid.action}"


def is_hardware_xid(number: int) -> bool:
    return _XIDS.get(number, _UNLISTED).hardware
