"""Reads single processes from /proc. Any of these calls may block."""

import functools
import os
import time
from typing import NamedTuple

from gputop.formatting.text import clean

_FIRST_PID_NAMESPACE = "pid:[4026531836]"  # a constant of the kernel
_KERNEL_THREAD = 0x200000
_CHUNK = 16384
_STATUSES = {
    b"R": "running",
    b"D": "disk_sleep",
    b"T": "stopped",
    b"t": "stopped",
    b"Z": "zombie",
    b"X": "ended",
}


class Stat(NamedTuple):
    """The fields of /proc/PID/stat that we use."""

    name: bytes
    start_time: float
    cpu_s: float
    ram_mib: float
    parent: int
    ended: bool
    kernel: bool
    status: str  # one of model.PROCESS_STATUSES
    reaped_cpu_s: float  # used by the children that it has waited for
    group: int = 0  # the PID of its process group's leader
    session: int = 0  # likewise


def read(pid: int, name: str) -> bytes | None:
    return _read(f"/proc/{pid}/{name}")


def _read(path: str) -> bytes | None:
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except OSError:
        return None
    try:
        chunks = [os.read(descriptor, _CHUNK)]
        while len(chunks[-1]) == _CHUNK:
            chunks.append(os.read(descriptor, _CHUNK))
        return b"".join(chunks)
    except OSError:
        return None
    finally:
        os.close(descriptor)


def _boot_time() -> float:
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)


@functools.cache
def _scales() -> tuple[float, int, float]:
    """Boot time, ticks a second and MiB a page. Cached, so that a jump of the clock changes no identity."""
    return _boot_time(), os.sysconf("SC_CLK_TCK"), os.sysconf("SC_PAGE_SIZE") / 2**20


def clock_jump_s() -> int:
    """How far the wall clock has jumped since start times were fixed. This one never blocks."""
    return round(_boot_time() - _scales()[0])


def stat(pid: int) -> Stat | None:
    head, _, tail = (read(pid, "stat") or b"").rpartition(b") ")
    fields = tail.split(None, 22)
    if len(fields) < 22:
        return None
    boot_time, ticks, page_mib = _scales()
    return Stat(
        head.partition(b"(")[2],
        int(boot_time) + int(fields[19]) / ticks,  # whole seconds, so that every gputop agrees
        (int(fields[11]) + int(fields[12])) / ticks,
        round(int(fields[21]) * page_mib, 1),
        int(fields[1]),
        fields[0] in (b"Z", b"X") and int(fields[17]) <= 1,  # a leader can end before its threads
        bool(int(fields[6]) & _KERNEL_THREAD),
        _STATUSES.get(fields[0], "sleeping"),
        (int(fields[13]) + int(fields[14])) / ticks,
        int(fields[2]),
        int(fields[3]),
    )


def stat_if_alive(pid: int, start_time: float | None) -> Stat | None:
    """None if the process that started then has ended, even if it is a zombie or its PID is in use again."""
    found = stat(pid)
    return found if found and not found.ended and found.start_time == start_time else None


def leader_and_uid(pid: int) -> tuple[int, int] | None:
    """Its thread group's leader, which differs from `pid` if that is only a thread, and its real UID."""
    status = read(pid, "status") or b""
    leader, uid = _status_number(status, b"Tgid"), _status_number(status, b"Uid")
    return None if leader is None or uid is None else (leader, uid)


def wait_count(pid: int) -> int | None:
    """How often its main thread has begun to wait. The count stands still while that thread is blocked."""
    return _status_number(read(pid, "status") or b"", b"voluntary_ctxt_switches")


def _status_number(status: bytes, key: bytes) -> int | None:
    """The first number on a line of /proc/PID/status."""
    words = status.partition(b"\n" + key + b":")[2].split(None, 1)
    return int(words[0]) if words else None


def command(pid: int) -> str | None:
    return clean((read(pid, "cmdline") or b"").rstrip(b"\0 ").replace(b"\0", b" ")) or None


def environment(pid: int) -> dict[bytes, bytes] | None:
    block = read(pid, "environ")
    return None if block is None else parse_environment(block)


def parse_environment(block: bytes) -> dict[bytes, bytes]:
    return {name: value for name, _, value in (item.partition(b"=") for item in block.split(b"\0"))}


def link(pid: int, name: str) -> str | None:
    try:
        return os.readlink(f"/proc/{pid}/{name}")
    except OSError:
        return None


def pids() -> set[int]:
    """Every process that we may see."""
    try:
        return {int(name) for name in os.listdir("/proc") if name.isdigit()}
    except OSError:
        return set()


def latest_pid() -> bytes:
    """The PID that was given out last. While it stays the same, no process has started."""
    return (_read("/proc/loadavg") or b"").rpartition(b" ")[2]


def was_ever_given_out(pid: int) -> bool:
    """False for a PID that is above the kernel's limit, or above its count of forks since boot."""
    limit = (_read("/proc/sys/kernel/pid_max") or b"").split()
    forks = (_read("/proc/stat") or b"").partition(b"\nprocesses ")[2].split(None, 1)
    return bool(limit and forks) and pid < min(int(limit[0]), 2 * int(forks[0]))  # a failed fork uses one too


def exists(pid: int) -> bool:
    """Whether the process exists, even if hidepid keeps it out of /proc."""
    try:
        os.getpgid(pid)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True


def in_pid_namespace() -> bool:
    try:
        return os.readlink("/proc/self/ns/pid") != _FIRST_PID_NAMESPACE
    except OSError:
        return False


def has_open(pid: int, prefixes: tuple[str, ...]) -> bool | None:
    """Whether it holds a file whose path begins so. None if we may not look."""
    try:
        descriptors = os.listdir(f"/proc/{pid}/fd")
    except OSError:
        return None
    return any((link(pid, f"fd/{descriptor}") or "").startswith(prefixes) for descriptor in descriptors)
