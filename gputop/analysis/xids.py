"""What the driver's Xid errors mean, after NVIDIA's catalogue."""

from typing import NamedTuple


class _Xid(NamedTuple):
    """What one Xid code means, and what to do about it."""

    meaning: str
    action: str
    is_fault: bool = False  # the GPU needs attention; otherwise at most one program is affected


# The driver refuses a reset while any program has it open.
STOP_MONITORS = "(stop all monitors first, gputop too)"
RESET = f"Reset the GPU {STOP_MONITORS}"
_RESTART, _WATCH = "Restart the program", "Watch for more"
_COPY_ENGINES = (39, 40, 41, 70, 71, 72, 75, 76, 77, 85, *range(126, 136))
_MEDIA_ENGINES = (60, 68, 82, 83, 84, 86, 88, 89, *range(96, 106), 139)
_XIDS = {
    **dict.fromkeys(_COPY_ENGINES, _Xid("copy engine error", _RESTART)),
    **dict.fromkeys(_MEDIA_ENGINES, _Xid("video or image engine error", _RESTART)),
    **dict.fromkeys((11, 25, 32, 69, 80), _Xid("a program sent bad commands", _RESTART)),
    # The catalogue ignores about half of these, by details that only the kernel log has. For the others,
    # the driver changes its recovery action.
    **dict.fromkeys(range(144, 151), _Xid("NVLink error", "See the kernel log; many are harmless")),
    8: _Xid("a program's GPU work timed out", _RESTART),
    13: _Xid("graphics engine exception", "Debug the program"),
    31: _Xid("a program used a bad memory address", "Debug it"),
    43: _Xid("a program's GPU work was halted", "Restart it"),
    45: _Xid("a program's GPU work was cleaned up", "Look for an earlier Xid"),
    46: _Xid("the GPU stopped processing", RESET, True),
    48: _Xid("uncorrectable ECC error", RESET, True),
    54: _Xid("a power cable is not attached", "Check the cables", True),
    62: _Xid("a microcontroller halted", RESET, True),
    63: _Xid("a bad memory row was set aside", _WATCH),
    64: _Xid("bad memory could not be set aside", RESET, True),
    74: _Xid("NVLink error", "Check the links", True),
    79: _Xid("the GPU fell off the bus", "Restart the machine", True),
    92: _Xid("many corrected ECC errors", _WATCH),
    94: _Xid("memory error in one program", _RESTART),
    95: _Xid("uncontained memory error", RESET, True),
    109: _Xid("context switch timeout", RESET, True),
    110: _Xid("security fault", RESET, True),
    119: _Xid("GSP firmware timeout", RESET, True),
    120: _Xid("GSP firmware error", RESET, True),
    121: _Xid("error on the link to the CPU", _WATCH),
    136: _Xid("NVLink training failed", RESET, True),
    137: _Xid("a program's NVLink access was refused", "Debug it"),
    140: _Xid("unrecovered ECC error", RESET, True),
    143: _Xid("the GPU failed to initialise", RESET, True),
    151: _Xid("key rotation failed", "Restart the virtual machine", True),
    154: _Xid("the advised recovery has changed", "Look for an earlier Xid"),
    155: _Xid("NVLink software error", RESET, True),
    156: _Xid("a part of the GPU was set aside", RESET, True),
    158: _Xid("fatal timeout", RESET, True),
}
_UNLISTED = _Xid("a driver error", "See the kernel log and NVIDIA's Xid catalogue")


def describe_xid(number: int) -> str:
    xid = _XIDS.get(number, _UNLISTED)
    return f"Xid {number}: {xid.meaning}. {xid.action}"


def is_fault_xid(number: int) -> bool:
    return _XIDS.get(number, _UNLISTED).is_fault
