"""Looks into one process, or signals it, after making sure that it is the one that was listed."""

import contextlib
import errno
import os
import re
import signal
import time

from gputop.errors import GputopError
from gputop.formatting.text import clean
from gputop.model import Process
from gputop.sources import ProcessDetails
from gputop.sources.local import procfs

# Named one by one where a prefix could take in a secret.
_VARIABLES = re.compile(
    rb"CUDA_(VISIBLE_DEVICES|DEVICE_\w+|LAUNCH_BLOCKING|MPS_\w+|MODULE_LOADING|VERSION)|NVIDIA_VISIBLE_DEVICES"
    rb"|PYTORCH_(CUDA_)?ALLOC_CONF|(LOCAL_|GROUP_|NODE_)?RANK|(LOCAL_)?WORLD_SIZE|MASTER_(ADDR|PORT)"
    rb"|SLURM_(JOB_ID|PROCID|LOCALID|NODEID|NTASKS)|OMPI_COMM_WORLD_(LOCAL_)?(RANK|SIZE)|PMIX?_(RANK|SIZE)"
)
_LONGEST_COMMAND = 2**17
_CPU_SPAN_S = 0.25
_NO_PIDFD = (errno.ENOSYS, errno.EPERM)  # before Linux 5.3, or under an old seccomp profile


def details(process: Process) -> ProcessDetails:
    pid = process.pid
    stat = _same_process(process)
    environment = procfs.environment(pid)
    tree = _tree(pid)
    found = ProcessDetails(
        command=procfs.command(pid, _LONGEST_COMMAND),
        directory=_directory(pid),
        parents=_parents(stat),
        children=max(len(tree) - 1, 0),
        tree_ram_mib=round(sum(member.ram_mib for member in tree.values()), 1),
        tree_cpu_percent=_cpu_percent(list(tree)),
        variables=None if environment is None else _variables(environment),
    )
    _same_process(process)
    return found


def send_signal(process: Process, number: int) -> None:
    _same_process(process)
    try:
        with contextlib.ExitStack() as stack:
            descriptor = _pin(process.pid)
            if descriptor is not None:
                stack.callback(os.close, descriptor)
            # Checked after pinning: if the PID is still this process's, so is the descriptor.
            _same_process(process)
            if descriptor is None:
                os.kill(process.pid, number)
            else:
                signal.pidfd_send_signal(descriptor, number)
    except ProcessLookupError:
        raise GputopError(f"process {process.pid} has ended.") from None
    except PermissionError:
        owner = process.user or "its owner"
        raise GputopError(
            f"no permission to signal process {process.pid}. Ask {owner}, or use sudo."
        ) from None
    except OSError as error:
        raise GputopError(f"cannot signal process {process.pid}: {error.strerror}.") from None


def _pin(pid: int) -> int | None:
    try:
        return os.pidfd_open(pid) if hasattr(os, "pidfd_open") else None
    except OSError as error:
        if error.errno in _NO_PIDFD:
            return None
        raise


def _same_process(process: Process) -> procfs.Stat:
    pid = process.pid
    if process.foreign:
        raise GputopError(
            f"PID {pid} may belong to another PID namespace. Run gputop on the host to reach it."
        )
    if process.start_time is None:
        raise GputopError(f"process {pid} is hidden from us, or has ended. Try as its owner, or as root.")
    stat = procfs.stat(pid)
    if stat is None or stat.ended or stat.start_time != process.start_time:
        raise GputopError(f"process {pid} has ended.")
    return stat


def _directory(pid: int) -> str | None:
    try:
        return clean(os.readlink(b"/proc/%d/cwd" % pid))
    except OSError:
        return None


def _parents(stat: procfs.Stat) -> tuple[tuple[int, str], ...]:
    parents: dict[int, str] = {}
    while stat.parent not in parents and (parent := procfs.stat(stat.parent)):
        parents[stat.parent] = clean(parent.name)
        stat = parent
    return tuple(parents.items())


def _tree(root: int) -> dict[int, procfs.Stat]:
    """The process and its living descendants."""
    stats = {
        int(name): stat for name in os.listdir("/proc") if name.isdigit() and (stat := procfs.stat(int(name)))
    }
    children: dict[int, list[int]] = {}
    for pid, stat in stats.items():
        children.setdefault(stat.parent, []).append(pid)
    members = [root]
    for pid in members:
        members += children.pop(pid, [])
    return {pid: stats[pid] for pid in members if pid in stats and not stats[pid].ended}


def _cpu_percent(pids: list[int]) -> float:
    began, before = time.monotonic(), {pid: procfs.stat(pid) for pid in pids}
    time.sleep(_CPU_SPAN_S)
    span, used_s = time.monotonic() - began, 0.0
    for pid, earlier in before.items():
        if earlier and (later := procfs.stat(pid)) and later.start_time == earlier.start_time:
            used_s += later.cpu_s - earlier.cpu_s
    return round(100 * used_s / span, 1)


def _variables(environment: dict[bytes, bytes]) -> tuple[tuple[str, str], ...]:
    return tuple(
        (clean(name), clean(value))
        for name, value in sorted(environment.items())
        if _VARIABLES.fullmatch(name)
    )
